"""TensorRT."""

from exportsafe.targets.onnxruntime.workarounds import GUARDS
from exportsafe.targets.record import Target
from exportsafe.targets.tensorrt import kernels
from exportsafe.targets.tensorrt.branches import choose_sizes_without_branches, settle_branches
from exportsafe.targets.tensorrt.expansions import EXPANSIONS
from exportsafe.targets.tensorrt.loops import complete_loops, settle_loop_sizes
from exportsafe.targets.tensorrt.quantizers import expand_quantizers
from exportsafe.targets.tensorrt.refusals import find_refusals
from exportsafe.targets.tensorrt.short_integers import widen_short_integers
from exportsafe.targets.tensorrt.slices import gather_windows
from exportsafe.targets.tensorrt.workarounds import WORKAROUNDS

TENSORRT = Target(
    name="tensorrt",
    title="TensorRT",
    runtime="tensorrt",
    runs=kernels.runs,
    # Its Attention builds for a few shapes only, and it fuses the formula by itself.
    lacks=kernels.SIZED_BY_VALUES | kernels.LIST_OPERATORS | {"DFT", "Det", "MaxUnpool"} | {"Attention"},
    expansions=EXPANSIONS,
    workarounds=WORKAROUNDS,
    guards=GUARDS,
    before=(
        choose_sizes_without_branches,
        gather_windows,
        settle_loop_sizes,
        expand_quantizers,
        widen_short_integers,
    ),
    after=(settle_branches, complete_loops),
    refusals=find_refusals,
    has_float64=False,
    stops=False,
    overrides_initializers=False,
    has_data_dependent_sizes=False,
    on_gpu=True,
)
