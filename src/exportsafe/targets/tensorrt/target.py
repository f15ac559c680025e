"""TensorRT."""

from exportsafe.graph import kernels
from exportsafe.targets.record import Target

TENSORRT = Target(
    name="tensorrt",
    title="TensorRT",
    runtime="tensorrt",
    runs=kernels.runs,
    has_float64=False,
    stops=False,
    overrides_initializers=False,
    has_data_dependent_sizes=False,
    on_gpu=True,
)
