"""Counts the copies between host and device that the CUDA provider adds to our files and to the stock ones.

    python benchmarks/cuda_copies.py benchmarks/models/nn_*.py

It takes models as `export_models.py` does, or folders of them, and needs onnxruntime-gpu. Without a GPU, put
the stand-ins of `tools/cuda_stubs.py` on LD_LIBRARY_PATH. It fails if one of our files has more copies.
"""

import argparse
import contextlib
import functools
import io
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort
import torch
from export_models import load

import exportsafe

EXPORTERS = {
    "exportsafe": functools.partial(exportsafe.export, target="cuda", verify=False),
    "stock": functools.partial(torch.onnx.export, dynamo=True),
}
# In a process of its own, since torch may have loaded the real CUDA libraries over the stand-ins.
PLACE = """
import sys, onnxruntime as ort
options = ort.SessionOptions()
options.log_severity_level, options.optimized_model_filepath = 4, sys.argv[2]
session = ort.InferenceSession(sys.argv[1], options, providers=["CUDAExecutionProvider"], enable_fallback=0)
assert session.get_providers()[0] == "CUDAExecutionProvider", "the CUDA provider did not start"
"""


def export(case, exporter, file):
    torch.manual_seed(0)
    model, example, shapes = case.Model().eval(), case.inputs()[0], getattr(case, "DYNAMIC_SHAPES", None)
    file.parent.mkdir(parents=True, exist_ok=True)
    EXPORTERS[exporter](model, example, file, dynamic_shapes=shapes, verbose=False)


def copies(file):
    """The Memcpy nodes at any depth, once the provider has placed the graph."""
    placed = file.with_suffix(".placed.onnx")
    child = subprocess.run([sys.executable, "-c", PLACE, file, placed], capture_output=True, text=True)
    if child.returncode:
        raise RuntimeError(child.stderr.strip().rpartition("\n")[2])
    nodes = ir.traversal.RecursiveGraphIterator(ir.load(placed).graph)
    return sum(node.op_type.startswith("Memcpy") for node in nodes)


def count(path, exporter, folder):
    """None if the model does not export, or its file does not load."""
    file = folder / exporter / f"{path.stem}.onnx"
    try:
        if not file.exists():
            with contextlib.redirect_stderr(io.StringIO()):
                export(load(path), exporter, file)
        return copies(file)
    except Exception as error:
        print(f"{path.stem}, {exporter}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, help="models, or folders of them")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and reuse the files")
    options = parser.parse_args()
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        parser.error("this needs onnxruntime-gpu in place of onnxruntime")
    warnings.simplefilter("ignore")
    logging.disable()
    paths = [file for p in options.paths for file in (sorted(p.glob("*.py")) if p.is_dir() else [p])]
    compared = []
    print(f"{'model':36}{'exportsafe':>12}{'stock':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            ours, stock = (count(path, exporter, options.keep or Path(scratch)) for exporter in EXPORTERS)
            print(f"{path.stem:36}{ours!s:>12}{stock!s:>8}", flush=True)
            if stock is not None:
                compared.append((float("inf") if ours is None else ours, stock))
    ours, stock = (sum(pair[side] for pair in compared) for side in (0, 1))
    print(f"{f'the {len(compared)} that have a stock file':36}{ours:>12}{stock:>8}")
    return not compared or any(ours > stock for ours, stock in compared)


if __name__ == "__main__":
    sys.exit(main())
