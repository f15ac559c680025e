"""Reads the arguments of torch's many upsampling operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportsafe.patterns.resize._shared.interpolation import describe
from exportsafe.patterns.resize._shared.kernels import Axis
from exportsafe.rules import Pattern


def rewrite(pattern: Pattern, name: str, mode: str, rule: Callable[[Sequence[Axis], str], Any]) -> None:
    """Gives both overloads of `aten::name` to `rule(axes, mode)`."""

    def split(rest: tuple[Any, ...]) -> tuple[bool, tuple[Any, ...]]:
        return (False, rest) if mode.startswith("nearest") else (rest[0], rest[1:])

    @pattern.rewrites(f"aten::{name}.vec")
    def by_size_or_scale(x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
        align_corners, (scales,) = split(rest)
        return rule(describe(x, sizes, scales, align_corners), mode)

    @pattern.rewrites(f"aten::{name}")
    def by_size_and_scale(x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
        align_corners, scales = split(rest)
        scales = tuple(scale if scale is not None and scale > 0 else None for scale in scales)
        return rule(describe(x, sizes, scales, align_corners), mode)
