"""Time legacy.locate on a deep model with one faulty block. Runs on Python 3.8 and torch 1.13.1 too."""

import argparse
import importlib.util
import os
import sys
import time
from pathlib import Path

import torch

spec = importlib.util.spec_from_file_location(
    "legacy", Path(__file__).resolve().parents[1] / "src/exportsafe/legacy.py"
)
legacy = sys.modules["legacy"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(legacy)


class ScaledActivation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        return (x.tanh() * gain).abs()


class Block(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.linear = gain, torch.nn.Linear(8, 8)

    def forward(self, x):
        return x + ScaledActivation.apply(self.linear(x), self.gain)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=2000)
    blocks = parser.parse_args().blocks
    faulty = blocks * 7 // 10
    model = torch.nn.Sequential(*(Block(1 if index == faulty else 0.1) for index in range(blocks)))
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    crash = legacy.locate(model, (torch.randn(2, 8),), opset_version=11)
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    print(crash)
    print(f"torch {torch.__version__}, {blocks} blocks: {wall:.0f} s, {cpu:.0f} s of CPU with its children")
    if crash is None or crash.module != str(faulty):
        sys.exit(f"expected block {faulty}")


if __name__ == "__main__":
    main()
