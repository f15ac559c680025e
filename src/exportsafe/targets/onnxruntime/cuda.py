"""ONNX Runtime's CUDA provider."""

from exportsafe.targets.onnxruntime.half_precision import runs_with_float16
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target

CUDA = Target(
    name="cuda",
    title="ONNX Runtime",
    runtime="cuda",
    runs=runs_with_float16,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
    lacks=frozenset({"Col2Im", "Det", "Unique"}),
    on_gpu=True,
)
