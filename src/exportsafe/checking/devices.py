"""What makes an eager run on a GPU fit to be the reference."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from exportsafe.checking import operators
from exportsafe.compat import dispatch, eager

# These check floating-point values; the other kernels that check their input take indices or masks.
_CHECK_FLOATS = ("multinomial", "bernoulli", "poisson", "normal", "binary_cross_entropy", "assert_async")


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """By default cuDNN rounds float32 operands to TF32's ten bits, which no graph is asked to imitate."""
    changed = []
    try:
        for owner, name, exact in eager.tf32_switches():
            if (before := getattr(owner, name)) != exact:
                changed.append((owner, name, before))
                eager.set_backend_flag(owner, name, exact)
        yield
    finally:
        for owner, name, before in changed:
            eager.set_backend_flag(owner, name, before)


def rehearse_on_cpu(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raises what the CPU would. A GPU kernel that meets a bad index leaves the whole process unusable."""
    tensors = operators.dense_tensors((args, kwargs))
    if all(tensor.device.type == "cpu" for tensor in tensors) or torch.Tag.pointwise in op.tags:
        return
    if all(map(torch.is_floating_point, tensors)) and eager.operator_name(op) not in _CHECK_FLOATS:
        return
    with dispatch.real_tensors():
        args, kwargs = eager.tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs))
        try:
            op(*args, **kwargs)
        except NotImplementedError:  # the CPU has no such kernel, or none for this dtype
            return
