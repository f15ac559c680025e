"""The attributes of a model and its submodules, as flat lists that can be compared."""

from collections.abc import Mapping
from typing import Any

import torch

from exportsafe.compat import modules
from exportsafe.structure import Path, Spec, flatten
from exportsafe.structure.nodes import attributes
from exportsafe.tracing.control.segments import has_segment
from exportsafe.tracing.core.journal import UNBOUND

_OWN = vars(torch.nn.Module()).keys() - {"training"}
_DEEPEST_SETTING = 4


def attribute_tables(model: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """Where each attribute of each submodule is kept."""
    found = {}
    for path, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        for table in (vars(module), *modules.weight_tables(module)):
            for name in table.keys() - _OWN if isinstance(table, dict) else ():
                found[f"{path}.{name}".lstrip(".")] = table, name
    return dict(sorted(found.items()))


def flat(value: Any) -> tuple[list[Any], Spec | None]:
    """No spec for what a graph cannot hold."""
    try:
        return (
            ([], None) if has_segment(value) else flatten(None if value is UNBOUND else value, numbers=True)
        )
    except (ValueError, TypeError, RuntimeError):
        return [], None


def survey(model: Any) -> dict[str, tuple[list[Any], Spec | None]]:
    return {name: flat(table[key]) for name, (table, key) in attribute_tables(model).items()}


def parts_by_path(value: Any, path: Path = ()) -> dict[Path, Any]:
    """What lies at each path inside an object, whether or not it holds tensors yet."""
    if isinstance(value, (torch.Tensor, str)) or len(path) >= _DEEPEST_SETTING:
        return {path: value}
    parts = dict(enumerate(value)) if isinstance(value, (list, tuple)) else attributes(value)
    found = {path: value}
    for key, part in (value if isinstance(value, Mapping) else parts).items():
        found |= parts_by_path(part, (*path, key))
    return found


def same_leaf(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and a.dtype == b.dtype and bool(((a == b) | ((a != a) & (b != b))).all())
    return type(a) is type(b) and (a == b or (a != a and b != b))


def all_same(a: tuple[list[Any], Any], b: tuple[list[Any], Any]) -> bool:
    return a[1] == b[1] and all(map(same_leaf, a[0], b[0]))
