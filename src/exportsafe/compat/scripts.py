"""TorchScript's objects and graphs, in the torch releases that have them."""

from __future__ import annotations

import os
import re
from typing import Any

import torch


def _classes(*names: str) -> tuple[type, ...]:
    return tuple(getattr(torch._C, name) for name in names if hasattr(torch._C, name))


COMPILED = _classes("ScriptFunction", "ScriptMethod")
OBJECTS: Any = _classes("ScriptModule", "ScriptObject")
LISTS: Any = (list, *_classes("ScriptList"))

# TorchScript holds these as numbers.
_DTYPES = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool"
_DTYPES += " qint8 quint8 qint32 bfloat16"
_ENUMS: dict[str, list[Any]] = {
    "ScalarType": [getattr(torch, name) for name in _DTYPES.split()],
    "Layout": [torch.strided, torch.sparse_coo, torch.sparse_csr],
    "MemoryFormat": [
        torch.contiguous_format,
        torch.preserve_format,
        torch.channels_last,
        torch.channels_last_3d,
    ],
}


def as_dtype(value: Any) -> Any:
    return _ENUMS["ScalarType"][value] if type(value) is int else value


def as_argument(parameter: Any, value: Any) -> Any:
    members = _ENUMS.get(str(parameter.real_type).removeprefix("Optional[").removesuffix("]"))
    return members[value] if members and type(value) is int else value


def operator_of(node: Any) -> tuple[Any, Any]:
    """The node's schema, and its operator if torch's dispatcher knows it."""
    if node.schema() == "(no schema)":
        return None, None
    schema = torch._C.parse_schema(node.schema())
    namespace, _, name = schema.name.partition("::")
    operator = getattr(
        getattr(getattr(torch.ops, namespace), name, None), schema.overload_name or "default", None
    )
    if operator is None or not torch._C._dispatch_has_kernel(operator.name()):
        return schema, None
    return operator._schema, operator


def source_line(node: Any) -> tuple[str, int] | None:
    """The file and line that the node was compiled from, if that file is here."""
    text = str(node.sourceRange())
    found = re.search(r'File "(.+?)", line (\d+)', text) or re.match(r"(.+?)\((\d+)\): ", text)
    return (found[1], int(found[2])) if found and os.path.exists(found[1]) else None


def tuple_fields(kind: Any) -> tuple[str, list[str]]:
    text, name = kind.str(), kind.annotation_str
    outermost = "" if text.startswith("(") else text.partition("(")[2][:-1]
    while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
        outermost = shorter
    return name.rpartition(".")[2], re.findall(r"(\w+) : ", outermost)


def tested_types(node: Any) -> list[str]:
    """The types that a prim::isinstance asks for."""
    found = re.search(r"types=\[(.*)\]\]\(", str(node))
    return re.split(r", (?![^(]*\))", found[1]) if found else []
