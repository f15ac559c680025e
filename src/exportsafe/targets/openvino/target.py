"""OpenVINO's CPU plugin."""

from exportsafe.targets.openvino import kernels
from exportsafe.targets.openvino.bounds import check_indices
from exportsafe.targets.openvino.control import compute_empty_constants, secure_branch_results, skip_idle_loops
from exportsafe.targets.openvino.guards import GUARDS
from exportsafe.targets.openvino.refusals import refusals, survey
from exportsafe.targets.openvino.rounding import mark_round_trips
from exportsafe.targets.openvino.sequences import pack_sequences
from exportsafe.targets.openvino.workarounds import WORKAROUNDS
from exportsafe.targets.record import Target

OPENVINO = Target(
    name="openvino",
    title="OpenVINO",
    runtime="openvino",
    runs=kernels.runs,
    lacks=frozenset({"Det"}),
    expansions=kernels.EXPANSIONS,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
    before=(survey, mark_round_trips, check_indices, pack_sequences),
    after=(skip_idle_loops, secure_branch_results, compute_empty_constants),
    refusals=refusals,
    has_float64=False,
    stops=False,
    overrides_initializers=False,
)
