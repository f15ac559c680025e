"""Observers that are still gathering statistics when the model is exported."""

from typing import Any

from torch import Tensor
from torch.ao.quantization import observer

from exportsafe.patterns.quantized._shared.operands import refuse
from exportsafe.patterns.quantized.fake_quantization import PATTERN, refuse_unused_observer
from exportsafe.rules import decline, recall, remember


@PATTERN.intercepts(observer.HistogramObserver.forward)
def gather_histogram(self: Any, x_orig: Tensor) -> Tensor:
    """The histogram is left out: it matters only to a model that goes on to ask it for a scale."""
    remember("left out", id(self), result=True)
    return x_orig


@PATTERN.intercepts(observer.HistogramObserver.calculate_qparams)
def search_histogram(self: Any) -> Any:
    if recall("left out", id(self)):
        cure = "switch it off first, with model.apply(torch.ao.quantization.disable_observer)"
        refuse("a HistogramObserver's search for a scale is not exported", cure, PATTERN.id)
    return decline("the histogram is not updated in the graph")


@PATTERN.intercepts(
    observer.PerChannelMinMaxObserver.forward, observer.MovingAveragePerChannelMinMaxObserver.forward
)
def gather_ranges(self: Any, x_orig: Tensor) -> Any:
    if not self.min_val.numel():
        refuse_unused_observer()
    return decline("the observer's own code can be traced")
