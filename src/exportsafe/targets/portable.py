"""Any runtime: only what the ONNX standard defines, in forms that no known runtime gets wrong."""

from exportsafe.targets.onnxruntime.half_precision import runs_with_float16
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target

PORTABLE = Target(
    name="portable",
    title="ONNX Runtime",
    runtime="onnxruntime",
    runs=runs_with_float16,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
)
