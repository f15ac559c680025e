"""ONNX Runtime's CUDA provider."""

from exportsafe.graph import kernels
from exportsafe.targets.onnxruntime.cuda_bfloat16 import best_opset, convolve_by_phase
from exportsafe.targets.onnxruntime.cuda_copies import FAST_PATHS
from exportsafe.targets.onnxruntime.cuda_expansions import EXPANSIONS
from exportsafe.targets.onnxruntime.cuda_placement import needs_no_copy, runs_anywhere
from exportsafe.targets.onnxruntime.workarounds import GUARDS, WORKAROUNDS
from exportsafe.targets.record import Target

CUDA = Target(
    name="cuda",
    title="ONNX Runtime",
    runtime="cuda",
    runs=runs_anywhere,
    runs_fast=needs_no_copy,
    lacks=kernels.operators("cpu") - kernels.operators("cuda") - EXPANSIONS.keys(),
    expansions=EXPANSIONS,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
    fast_paths=FAST_PATHS,
    before=(convolve_by_phase,),
    best_opset=best_opset,
    on_gpu=True,
)
