"""Exports DETR with its thresholding and fixed-size detections in the graph, and draws its boxes.

Needs `transformers`, `timm`, `pillow` and `scikit-image`, and downloads the model (about 170 MB).
"""

from pathlib import Path

import skimage.data
import torch
from PIL import Image, ImageDraw
from transformers import DetrForObjectDetection

import exportsafe

CAPACITY, THRESHOLD = 20, 0.8


class Detector(torch.nn.Module):
    """From a uint8 image to rows of (x0, y0, x1, y1, score, label), and how many of them count."""

    def __init__(self):
        super().__init__()
        self.detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(self, image):
        height, width, _ = image.shape
        pixels = (image / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
        found = self.detr(pixels.permute(2, 0, 1)[None])
        scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
        centres, sizes = found.pred_boxes[0].split(2, -1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1) * torch.tensor([width, height] * 2)
        rows = torch.cat([boxes, scores[:, None], labels[:, None]], -1)
        return exportsafe.compact(rows, scores > THRESHOLD, CAPACITY, overflow="truncate")


def main():
    Path("out").mkdir(exist_ok=True)
    model = Detector().eval()
    photos = {
        "chelsea": skimage.data.chelsea(),
        "astronaut": skimage.data.astronaut(),
        "coffee": skimage.data.coffee(),
    }
    example = torch.tensor(photos["chelsea"])
    exportsafe.export(model, (example,), "out/detr.onnx", dynamic_shapes=({0: "height", 1: "width"},))

    graph = exportsafe.load("out/detr.onnx")
    for name, photo in photos.items():
        rows, count = graph(torch.tensor(photo))
        with torch.no_grad():
            expected, expected_count = model(torch.tensor(photo))
        torch.testing.assert_close((rows, count), (expected, expected_count), atol=0.05, rtol=0)  # in pixels
        picture = Image.fromarray(photo)
        draw, labels = ImageDraw.Draw(picture), []
        for *box, score, label in rows[:count].tolist():
            labels.append(f"{model.detr.config.id2label[int(label)]} {score:.2f}")
            draw.rectangle(box, outline="yellow", width=2)
            draw.text((box[0] + 4, box[1] + 2), labels[-1], fill="yellow")
        picture.save(f"out/detr_{name}.png")
        print(
            f"{name} {photo.shape[:2]}: {', '.join(labels)}; worst error {(rows - expected).abs().max():.1e}"
        )


if __name__ == "__main__":
    main()
