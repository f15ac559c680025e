"""Fits a graph to the runtime that will run it. A pass that holds on any runtime belongs in `graph`.

Each target is one `Target` record. A workaround goes into the folder of its runtime, and into that record.
"""

from exportsafe.targets.onnxruntime.cpu import CPU
from exportsafe.targets.onnxruntime.cuda import CUDA
from exportsafe.targets.onnxruntime.web import WEB
from exportsafe.targets.openvino.target import OPENVINO
from exportsafe.targets.portable import PORTABLE
from exportsafe.targets.record import Target
from exportsafe.targets.tensorrt.target import TENSORRT

TARGETS = {target.name: target for target in (CPU, CUDA, TENSORRT, OPENVINO, WEB, PORTABLE)}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {name!r}")
    return TARGETS[name]
