"""onnxruntime-web, on its WebAssembly and WebGPU providers."""

from exportsafe.targets.onnxruntime.half_precision import runs_with_float16
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target

WEB = Target(
    name="web",
    title="onnxruntime-web",
    runtime="wasm",
    runs=runs_with_float16,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
    names_nodes=False,
    overrides_initializers=False,
)
