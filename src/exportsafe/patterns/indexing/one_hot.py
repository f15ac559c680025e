from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.indexing._shared.layout import gather, origin, worth_tuning
from exportsafe.rules import Pattern, check, decline, is_static

aten = torch.ops.aten
PATTERN = Pattern(
    "one-hot",
    title="one_hot",
    cause="Every label is compared with every class and the result is converted twice. A number of classes "
    "that comes from the labels is not translated.",
    cure="Rows of an identity matrix are gathered, in the dtype that the model goes on with.",
)
_MOST_TABULATED = 1024  # classes; the runtime keeps the identity matrix in memory


def _encode(labels: Tensor, classes: Any, dtype: torch.dtype) -> Tensor:
    names = steps(classes, labels)
    if is_static(classes) and classes <= _MOST_TABULATED and worth_tuning(labels.numel() * classes):
        return gather((names[:, None] == names).to(dtype), 0, labels)
    return (labels.unsqueeze(-1) == names).to(dtype)


@PATTERN.intercepts(torch.nn.functional.one_hot)
def one_hot_of_run_time_width(input: Tensor, num_classes: Any = -1) -> Tensor:
    classes: Any = as_number(num_classes)
    if is_static(classes):
        return decline("the number of classes is fixed")
    check(classes >= 0, "one_hot() needs a number of classes, or a fixed -1")
    return _encode(input, classes, torch.int64)


@PATTERN.rewrites("one_hot")
def one_hot(labels: Tensor, classes: Any) -> Tensor:
    check(labels.dtype == torch.int64, "one_hot() takes int64 labels")
    if is_static(classes) and classes == -1:
        check(labels.numel() > 0, "one_hot() cannot tell the number of classes from an empty tensor")
        classes = labels.max().item() + 1
        check(classes > 0, "class values must be non-negative")
    return _encode(labels, classes, torch.int64)


@PATTERN.rewrites("_to_copy")
def converted(x: Tensor, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    if x.dtype != torch.int64 or dtype is None or dtype.is_complex or device not in (None, x.device):
        return decline("it is no cast of int64 to a real dtype on one device")
    op, args, _ = origin(x)
    if op is aten.one_hot.default:
        return _encode(args[0], x.shape[-1], dtype)
    return decline("the tensor does not come from one_hot()")
