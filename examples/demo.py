"""Exports a super-resolution model whose scale is an input, and runs the one file at several scales."""

import argparse
import contextlib
import io
import logging
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

import exportsafe

SCALES = [(1.0, 1.0), (1.5, 1.5), (2.0, 3.3), (4.0, 4.0)]
TOLERANCE = 1e-4


class SuperResolution(torch.nn.Module):
    """Bicubic upscaling, then a convolution that adds detail. Its weights are a fixed sharpening filter."""

    def __init__(self):
        super().__init__()
        self.detail = torch.nn.Conv2d(3, 3, 5, padding=2, groups=3, bias=False, padding_mode="replicate")
        torch.nn.init.constant_(self.detail.weight, -1 / 25)
        self.detail.weight.data[:, :, 2, 2] += 1

    def forward(self, image, scales):
        larger = F.interpolate(image, scale_factor=scales.tolist(), mode="bicubic")
        return (larger + self.detail(larger)).clamp(0, 1)


def show_stock_exporter(model, example):
    print("1. torch.onnx.export")
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # torch prints the partial graph
            torch.onnx.export(model, example, dynamo=True, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        print(f"   fails with {type(cause).__name__}: {str(cause).splitlines()[0][:100]}")
    else:
        print("   exports it on this release of torch")
    finally:
        logging.disable(logging.NOTSET)


def save_picture(results, path):
    """The results side by side, each at its own size."""
    gap = 16
    images = [Image.fromarray((x[0].transpose(1, 2, 0) * 255).round().astype(np.uint8)) for x in results]
    size = sum(image.width + gap for image in images) + gap, max(image.height for image in images) + 3 * gap
    sheet, left = Image.new("RGB", size, "white"), gap
    for image, (down, across) in zip(images, SCALES, strict=True):
        sheet.paste(image, (left, 2 * gap))
        ImageDraw.Draw(sheet).text((left, gap - 4), f"scales {down} x {across}", "black", font_size=14)
        left += image.width + gap
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the model and the picture")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    file, picture = folder / "super_resolution.onnx", folder / "super_resolution.png"

    model = SuperResolution().eval()
    example = torch.rand(1, 3, 32, 32), torch.tensor([2.0, 2.0])
    show_stock_exporter(model, example)

    print("2. exportsafe.export, on the same model")
    shapes = {"image": {2: "height", 3: "width"}, "scales": None}
    program = exportsafe.export(model, example, file, dynamic_shapes=shapes, verbose=False)
    for applied in program.applied:
        print(f"   applied {applied}")
    print(f"   verified and wrote {file}")

    print("3. That file in ONNX Runtime, on a photograph")
    face = skimage.data.astronaut()[55:183, 165:285]  # Eileen Collins, by NASA; in the public domain
    image = torch.from_numpy(face).permute(2, 0, 1)[None].contiguous() / 255
    session, results, errors = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]), [], []
    for scales in map(torch.tensor, SCALES):
        (result,) = session.run(None, {"image": image.numpy(), "scales": scales.numpy()})
        with torch.no_grad():
            errors.append(np.abs(result - model(image, scales).numpy()).max())
        results.append(result)
        size = "{} x {}".format(*result.shape[2:])
        print(f"   scales {scales[0]:.1f} x {scales[1]:.1f}: {size} pixels, worst error {errors[-1]:.1e}")
    save_picture(results, picture)
    print(f"   saved {picture}")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"an error against eager PyTorch is above {TOLERANCE}")


if __name__ == "__main__":
    main()
