"""Blockers in the model's Python: branches, loops and numbers that follow the inputs, NumPy, and state.

No single call shows these. Our trace tells where Python met a run-time value, and the line's syntax whether
Python itself needed it, or only some operator did.
"""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterable, Iterator

from exportsafe.errors import Location
from exportsafe.workflows.diagnosis.findings import EXPORT, WRONG
from exportsafe.workflows.diagnosis.sites import Census, Line, line_of
from exportsafe.workflows.diagnosis.trials import Fault

Placed = tuple[str, Location | None]  # a pattern that applied, and where

BRANCH, LOOP, LOOKUP, SIZE = "tensor-branch", "tensor-loop", "tensor-lookup", "symbolic-size"
CHECK, NUMPY, STATE = "runtime-check", "numpy-call", "model-state"
PATTERNS = (LOOP, BRANCH, LOOKUP, NUMPY, STATE, SIZE, CHECK, "growing-list")

_DECIDING = (ast.If, ast.IfExp, ast.BoolOp, ast.While, ast.For, ast.comprehension)
_STAY_SYMBOLIC = {"min", "max", "abs", "round", "floor", "ceil", "trunc", "sym_int", "sym_float"}
_NEED_NUMBERS = {"tensor", "as_tensor", "new_tensor", "Tensor", "LongTensor", "FloatTensor"}
_CHANGE_A_LIST = {"append", "extend", "insert", "pop", "popleft", "appendleft", "update", "clear"}
_EVIDENCE = {
    BRANCH: "This branch depends on the inputs' sizes, and a trace keeps only the example's side.",
    LOOP: "The number of iterations depends on the inputs, and a trace keeps only the example's.",
    LOOKUP: "Python picks an item by a value that only the running graph has.",
    SIZE: "Python needs a plain number here, so a trace fails or keeps the example's.",
}
_CONVERSIONS = {
    "__bool__": (
        BRANCH,
        "Python asks for a tensor's truth here, and torch.export has no values to answer with.",
    ),
    "numpy": (NUMPY, "A tensor is handed to NumPy here, and torch.export has no values to give."),
}
_CONVERSIONS["__array__"] = _CONVERSIONS["numpy"]


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _nodes_in(file: str) -> Iterator[ast.AST]:
    return ast.walk(_parse("".join(linecache.getlines(file))))


def _nodes_at(location: Location) -> Iterator[ast.AST]:
    """Those on the line, not counting the statements that only enclose it."""
    for node in _nodes_in(location.file):
        head = getattr(node, "test", None) or getattr(node, "iter", None) or node
        first = getattr(node, "lineno", None) or getattr(head, "lineno", 0)
        if first <= location.line <= getattr(head, "end_lineno", 0):
            yield node


def _needs_a_number(node: ast.AST) -> bool:
    if isinstance(node, (ast.For, ast.comprehension)):
        return True
    if not isinstance(node, ast.Call):
        return False
    root, _, name = ast.unparse(node.func).rpartition(".")
    return name in _NEED_NUMBERS or (root in ("", "math", "np", "numpy") and name not in _STAY_SYMBOLIC)


def _only_stops_early(node: ast.AST) -> bool:
    """A `for` over a plain range with a way out: the blocker is the `if` that leaves it."""
    if not isinstance(node, ast.For) or not re.fullmatch(r"range\([\w., ]*\)", ast.unparse(node.iter)):
        return False
    return any(isinstance(inner, (ast.Break, ast.Return)) for inner in ast.walk(node))


def frozen_sizes(applied: Iterable[Placed]) -> Iterator[Fault]:
    for pattern in (LOOP, BRANCH, LOOKUP, SIZE):
        for location in (place for name, place in applied if name == pattern and place):
            nodes = list(_nodes_at(location))
            if any(map(_only_stops_early, nodes)):
                continue
            asks = {
                BRANCH: any(isinstance(x, _DECIDING) or getattr(x, "id", "") == "bool" for x in nodes),
                LOOP: any(isinstance(node, _DECIDING) for node in nodes),
                LOOKUP: True,
                SIZE: any(map(_needs_a_number, nodes)),
            }
            if asks[pattern]:
                yield Fault(WRONG, _EVIDENCE[pattern], location, pattern=pattern)


def conversions(census: Census, applied: Iterable[Placed], traced: bool) -> Iterator[Fault]:
    """`traced` says that our trace got to the end, so that `applied` is complete."""
    decided = {line_of(place): name for name, place in applied if name in (CHECK, BRANCH)}
    decided |= {line_of(place): name for name, place in applied if name in (LOOP, LOOKUP)}
    for location, method in census.conversions.items():
        pattern, evidence = _CONVERSIONS.get(method, (LOOKUP, _EVIDENCE[LOOKUP]))
        # A check is noted at its `raise`, further down in the statement.
        statements = [x for x in _nodes_at(location) if isinstance(x, (ast.If, ast.While, ast.Assert))]
        lines = [n for x in statements for n in range(x.lineno, (x.end_lineno or x.lineno) + 1)]
        seen = [decided[location.file, n] for n in (location.line, *lines) if (location.file, n) in decided]
        if pattern == NUMPY or (pattern == BRANCH and (seen or not traced)) or LOOKUP in seen[:1]:
            yield Fault(EXPORT, evidence, location, pattern=seen[0] if seen and pattern != NUMPY else pattern)


def _changed_attributes(node: ast.AST) -> Iterator[str]:
    targets: list[ast.AST] = []
    if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
        targets = list(node.targets) if isinstance(node, ast.Assign) else [node.target]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        if name in _CHANGE_A_LIST or (name.endswith("_") and not name.endswith("__")):
            targets = [node.func.value]
    while targets:
        target = targets.pop()
        if isinstance(target, ast.Attribute):
            yield target.attr
        if isinstance(target, (ast.Attribute, ast.Subscript)):
            targets.append(target.value)
        targets += getattr(target, "elts", [])


def state_writes(names: Iterable[str], census: Census) -> Iterator[Fault]:
    """The first line that changes each of these attributes, in the functions that were seen to run."""
    writes: dict[str, Line] = {}
    for file in dict.fromkeys(file for file, _ in census.lines):
        functions = [x for x in _nodes_in(file) if isinstance(x, ast.FunctionDef)]
        for function in functions:
            span = range(function.lineno, (function.end_lineno or 0) + 1)
            ran = any((file, line) in census.lines for line in span)
            for node in ast.walk(function) if ran else ():
                for changed in _changed_attributes(node):
                    writes.setdefault(changed, (file, getattr(node, "lineno", 0)))
    for path in names:
        name = next((part for part in reversed(path.split(".")) if part in writes), None)
        evidence = f"{path!r} changes from one call to the next, and the stock graph keeps no state."
        if name is not None:
            owner = path[: path.rindex(name)].rstrip(".")
            yield Fault(WRONG, evidence, Location(*writes[name], owner), pattern=STATE)
