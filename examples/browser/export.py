"""Exports a small motion detector for the browser, with frames and eager's answers to compare with.

cd examples/browser
python export.py && npm install onnxruntime-web && python -m http.server
"""

import json
from pathlib import Path

import torch

import exportsafe


class MotionDetector(torch.nn.Module):
    """Keeps a running background, and lists up to 8 places where a frame differs from it."""

    def __init__(self):
        super().__init__()
        self.background = None

    def forward(self, frame):
        assert frame.max() <= 1, "pixels must lie between 0 and 1"
        blurred = torch.nn.functional.avg_pool2d(frame[None], 4)[0]
        if self.background is None:
            self.background = blurred
        moved = ((blurred - self.background).abs() > 0.2).flatten()
        self.background = 0.5 * self.background + 0.5 * blurred
        return exportsafe.compact(torch.arange(len(moved)), moved, 8, fill=-1, overflow="truncate")


frames = torch.zeros(4, 32, 32)
for step, frame in enumerate(frames):
    frame[8:16, 8 * step : 8 * step + 4] = 1

folder = Path(__file__).parent
options = {"target": "web", "external_data": False, "output_names": ["places", "count"]}
exportsafe.export(MotionDetector().eval(), (frames[0],), folder / "motion.onnx", **options)
eager = MotionDetector()
calls = [{"frame": frame.flatten().tolist(), "places": eager(frame)[0].tolist()} for frame in frames]
(folder / "calls.json").write_text(json.dumps(calls), "utf-8")
