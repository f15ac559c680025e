"""Exports a YOLO detector with Ultralytics' own non-maximum suppression in the graph, and draws its boxes.

    python examples/yolo.py --weights yolo11n.pt
    python examples/yolo.py

Needs `ultralytics`, `pillow` and `scikit-image`. Without weights it downloads nothing: a new YOLOv8n learns
the three photographs by heart first, which takes about a minute.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import skimage.data
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import xyxy2xywh

import exportsafe

STRIDE = 32
PHOTOS = {name: getattr(skimage.data, name)() for name in ("chelsea", "astronaut", "coffee")}
NAMES = {0: "cat", 1: "person", 2: "helmet", 3: "cup", 4: "spoon"}
# Model-labelled: the photograph, the class, and x0, y0, x1, y1 in pixels.
LABELS = [
    (0, 0, 10, 0, 400, 300),
    (1, 1, 20, 15, 365, 512),
    (1, 2, 280, 345, 505, 512),
    (2, 3, 170, 15, 410, 305),
    (2, 4, 320, 65, 425, 325),
]


def pixels_of(image, step):
    """Every `step`th pixel of a uint8 image, padded to whole cells of the coarsest grid."""
    pixels = image[::step, ::step].permute(2, 0, 1)[None] / 255
    return F.pad(pixels, (0, -pixels.shape[3] % STRIDE, 0, -pixels.shape[2] % STRIDE))


class Detector(torch.nn.Module):
    """From a uint8 image of any size to rows of (x0, y0, x1, y1, score, class)."""

    def __init__(self, network, step):
        super().__init__()
        self.network, self.step = network, step

    def forward(self, image):
        (rows,) = non_max_suppression(
            self.network(pixels_of(image, self.step)), conf_thres=0.25, iou_thres=0.45
        )
        rows[:, :4] *= self.step
        return rows


def learn_by_heart(step, rounds=60):
    torch.manual_seed(0)
    network = DetectionModel("yolov8n.yaml", nc=len(NAMES), verbose=False)
    network.names, network.args = NAMES, SimpleNamespace(box=7.5, cls=2.0, dfl=1.5)
    labels, batches = torch.tensor(LABELS, dtype=torch.float32), []
    for number, photo in enumerate(PHOTOS.values()):
        own, pixels = labels[labels[:, 0] == number], pixels_of(torch.tensor(photo), step)
        boxes = xyxy2xywh(own[:, 2:]) / step / torch.tensor(pixels.shape[:1:-1] * 2)
        batches.append({"img": pixels, "batch_idx": own[:, 0] * 0, "cls": own[:, 1], "bboxes": boxes})

    # Batches of one have statistics of their own, so those of a first pass are kept for good.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
    with torch.no_grad():
        for batch in batches:
            network(batch["img"])
    network.eval()
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    for _ in range(rounds):
        optimizer.zero_grad()
        for batch in batches:
            network.loss(batch)[0].sum().backward()
        optimizer.step()
    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", type=Path, help="a detector that Ultralytics saved")
    weights = parser.parse_args().weights
    model = Detector(YOLO(weights).model.float(), 1) if weights else Detector(learn_by_heart(4), 4)

    Path("out").mkdir(exist_ok=True)
    example = torch.tensor(PHOTOS["chelsea"])
    exportsafe.export(model.eval(), (example,), "out/yolo.onnx", dynamic_shapes=({0: "height", 1: "width"},))

    graph = exportsafe.load("out/yolo.onnx")
    for name, photo in PHOTOS.items():
        rows = graph(torch.tensor(photo))
        with torch.no_grad():
            expected = model(torch.tensor(photo))
        assert len(expected), f"nothing was found in {name}"
        torch.testing.assert_close(rows, expected, atol=0.01, rtol=0)  # in pixels
        picture = Image.fromarray(photo)
        draw, found = ImageDraw.Draw(picture), []
        for *box, score, label in rows.tolist():
            found.append(f"{model.network.names[int(label)]} {score:.2f}")
            draw.rectangle(box, outline="yellow", width=2)
            draw.text((max(box[0], 0) + 4, max(box[1], 0) + 2), found[-1], fill="yellow")
        picture.save(f"out/yolo_{name}.png")
        print(
            f"{name} {photo.shape[:2]}: {', '.join(found)}; worst error {(rows - expected).abs().max():.1e}"
        )


if __name__ == "__main__":
    main()
