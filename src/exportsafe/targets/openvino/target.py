"""OpenVINO."""

from exportsafe.graph import kernels
from exportsafe.targets.record import Target

OPENVINO = Target(
    name="openvino",
    title="OpenVINO",
    runtime="openvino",
    runs=kernels.runs,
    has_float64=False,
    stops=False,
    overrides_initializers=False,
)
