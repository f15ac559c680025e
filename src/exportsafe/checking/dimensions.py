"""The dynamic dimensions of a graph's inputs, including derived ones such as `2*half` or `past + new`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping, Sequence
from typing import Any

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class Dimensions:
    """`sizes` holds the example's size for each dimension that can move by itself."""

    def __init__(self, declared: Sequence[Sequence[Any]], example: Sequence[tuple[int, ...]]) -> None:
        self.sizes: dict[str, int] = {}
        self._shapes: list[list[Any]] = []
        for number, (dims, shape) in enumerate(zip(declared, example, strict=True)):
            dims = dims if len(dims) >= len(shape) else shape  # a complex input has one more
            self._shapes.append(
                [
                    size if isinstance(dim, int) else dim or f"input{number}_dim{axis}"
                    for axis, (dim, size) in enumerate(zip(dims, shape, strict=False))
                ]
            )
        named = [
            (dims, axis, shape[axis])
            for dims, shape in zip(self._shapes, example, strict=True)
            for axis in range(len(dims))
            if isinstance(dims[axis], str)
        ]
        for dims, axis, size in sorted(named, key=lambda entry: not entry[0][entry[1]].isidentifier()):
            if not self._explain(dims[axis], size):
                # One name on dimensions of different sizes says nothing about them.
                if self.sizes.get(dims[axis], size) != size:
                    dims[axis] += "'"
                self.sizes.setdefault(dims[axis], size)

    def shapes(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]] | None:
        """The inputs' shapes at other sizes; None if a derived one would be negative."""
        shapes = [
            tuple(d if isinstance(d, int) else _evaluate(d, sizes) for d in dims) for dims in self._shapes
        ]
        return shapes if all(size >= 0 for shape in shapes for size in shape) else None

    def _explain(self, text: str, size: int) -> bool:
        """Whether known sizes give this one, perhaps after solving for one new name."""
        if text.isidentifier():
            return False
        unknown = {n.id for n in ast.walk(_parse(text)) if isinstance(n, ast.Name)} - self.sizes.keys()
        if len(unknown) == 1:
            (name,) = unknown
            at_one, at_two = (_evaluate(text, self.sizes | {name: n}) for n in (1, 2))
            solution = 1 + (size - at_one) // (at_two - at_one) if at_two != at_one else -1
            if solution >= 0 and _evaluate(text, self.sizes | {name: solution}) == size:
                self.sizes[name] = solution
        return _evaluate(text, self.sizes) == size


def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text[:200], mode="eval").body
    except (SyntaxError, ValueError):
        return ast.Constant(None)


def _evaluate(text: str, sizes: Mapping[str, int]) -> int:
    """Integer arithmetic on the names in `sizes`; -1 for anything else. The text is never executed."""

    def value(node: Any) -> int:
        if isinstance(node, ast.Name):
            return sizes[node.id]
        if isinstance(node, ast.Constant):
            return operator.index(node.value)  # type: ignore[arg-type]
        return _OPERATORS[type(node.op)](value(node.left), value(node.right))

    try:
        return sizes[text] if text in sizes else value(_parse(text))
    except (KeyError, AttributeError, TypeError, ZeroDivisionError):
        return -1
