"""Reads `dynamic_shapes` and `dynamic_axes`: which sizes of which inputs may vary."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.structure import Path

_DIM = type(torch.export.Dim("n"))


@dataclass(frozen=True)
class Dimension:
    """Dimensions with one `root` and one example size are one size, or `derive` from it."""

    name: str | None = None
    root: str | None = None
    low: float = 0
    high: float = math.inf
    derive: Callable[[Any], Any] | None = None
    optional: bool = False  # Dim.AUTO: it may be made static


Axes = dict[int, Dimension]


def _bound(value: Any, default: float) -> float:
    return default if value is None or value >= 2**62 else int(value)


def read_dimension(entry: Any, where: str) -> Dimension | None:
    if entry is None or isinstance(entry, int):
        return None
    if isinstance(entry, str):
        return Dimension(entry, entry)
    hint = getattr(getattr(entry, "type", entry), "name", None)
    if hint == "STATIC":
        return None
    if hint not in ("AUTO", "DYNAMIC") and not isinstance(entry, _DIM):
        raise TypeError(
            f"the dynamic size of {where} must be a name, a torch.export.Dim or None, not {entry!r}"
        )
    root = getattr(entry, "root", entry)
    low, high = _bound(getattr(root, "min", None), 0), _bound(getattr(root, "max", None), math.inf)
    if hint:
        return Dimension(None, None, low, high, optional=hint == "AUTO")
    return Dimension(entry.__name__, root.__name__, low, high, getattr(entry, "fn", None))


def read_axes(entry: Any, rank: int, where: str) -> Axes:
    if entry is None:
        return {}
    if not isinstance(entry, (Mapping, list, tuple)):
        raise TypeError(f"the dynamic sizes of {where} must be a dict from axis to name, not {entry!r}")
    axes = {}
    for axis, size in entry.items() if isinstance(entry, Mapping) else enumerate(entry):
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise ValueError(f"{where} has {rank} dimensions, so {axis!r} is none of its axes")
        if (dimension := read_dimension(size, where)) is not None:
            axes[axis % rank] = dimension
    return axes


def _step(entry: Any, key: Any, position: int, where: str) -> Any:
    if isinstance(entry, Mapping):
        return entry.get(key)
    if isinstance(key, str) and hasattr(entry, key) and not isinstance(entry, list):
        return getattr(entry, key)
    if not isinstance(entry, (list, tuple)) or position >= len(entry):
        raise ValueError(f"dynamic_shapes does not have the structure of {where}")
    return entry[position]


def entry_for(shapes: Any, path: Path, siblings: Mapping[Path, list[Any]], where: str) -> Any:
    """Follows a leaf's path into one argument's part of `dynamic_shapes`."""
    for depth in range(2, len(path)):
        if shapes is None:
            break
        keys, key = siblings[path[:depth]], path[depth]
        if isinstance(shapes, Mapping) and (unknown := [k for k in shapes if k not in keys]):
            raise ValueError(
                f"dynamic_shapes names {unknown[0]!r}, which {where} does not have; it has {keys}"
            )
        shapes = _step(shapes, key, key if isinstance(key, int) else keys.index(key), where)
    return shapes


def by_argument(shapes: Any, names: Mapping[Path, str], star: str | None) -> dict[Path, Any]:
    """`dynamic_shapes` for each argument, keyed by the start of its leaves' paths."""
    if shapes is None:
        return {}
    starred = [path for path, name in names.items() if star and path[0] == 0 and name.startswith(f"{star}_")]
    if isinstance(shapes, Mapping):
        shapes = dict(shapes)
        shapes.update(zip(map(names.get, starred), shapes.pop(star, ()), strict=False))
        if unknown := [name for name in shapes if name not in names.values()]:
            raise ValueError(
                f"dynamic_shapes names {unknown[0]!r}, but the arguments are {list(names.values())}"
            )
        return {path: shapes.get(name) for path, name in names.items()}
    if not isinstance(shapes, Sequence) or isinstance(shapes, str):
        raise TypeError(f"dynamic_shapes must be a tuple or a dict, not {type(shapes).__name__}")
    entries, first = list(shapes), len([path for path in names if path[0] == 0]) - len(starred)
    group = entries[first] if starred and first < len(entries) else None
    if (
        isinstance(group, (list, tuple))
        and len(entries) + len(group) - 1 == len(names)
        and all(x is None or isinstance(x, (Mapping, list, tuple)) for x in group)
    ):
        entries[first : first + 1] = group  # torch.export nests the entries of *args
    if len(entries) != len(names):
        raise ValueError(f"dynamic_shapes has {len(entries)} entries for {len(names)} arguments")
    return dict(zip(names, entries, strict=True))
