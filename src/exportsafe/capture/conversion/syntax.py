"""Questions about a piece of syntax, and small builders for new pieces."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

HOOKS = "hooks__"  # the free variable through which converted code reaches the hooks
FRAME = "frame__"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in this function's scope; of a nested definition, only the definition."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending.extend(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str | None] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping) and node.rest:
            names.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(getattr(node, "name", None))
    return {name for name in names if name}


def declared(nodes: Iterable[ast.AST], kind: type) -> set[str]:
    return {name for node in walk_scope(nodes) if isinstance(node, kind) for name in node.names}  # type: ignore[attr-defined]


def contains(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in walk_scope(nodes))


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, SCOPES):
        return []
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [
        getattr(part, name)
        for part in parts
        for name in ("body", "orelse", "finalbody")
        if hasattr(part, name)
    ]


def may_jump(statement: ast.stmt, kinds: Any = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether the statement can skip those that follow it, other than by an exception."""
    if isinstance(statement, LOOPS):
        return any(may_jump(x, ast.Return) for x in statement.body) or any(
            may_jump(x, kinds) for x in statement.orelse
        )
    return isinstance(statement, kinds) or any(
        may_jump(x, kinds) for block in blocks_of(statement) for x in block
    )


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, (ast.Return, ast.Break, ast.Continue, ast.Raise))


def name(identifier: str, store: bool = False) -> ast.Name:
    return ast.Name(identifier, ast.Store() if store else ast.Load())


def method(owner: str | ast.expr, attribute: str, *args: Any) -> ast.Call:
    arguments = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in args]
    return ast.Call(
        ast.Attribute(name(owner) if isinstance(owner, str) else owner, attribute, ast.Load()), arguments, []
    )


def hook(attribute: str, *args: Any) -> ast.Call:
    return method(HOOKS, attribute, *args)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(each) for each in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), body)


def define(identifier: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    function: Any = ast.parse("def f(): pass").body[0]  # its fields differ between Python versions
    function.name, function.args, function.body = identifier, arguments, body or [ast.Pass()]
    return function


def at(node: Any, original: Any) -> Any:
    """Places a new node at the start of an old one, so that calls it makes point at that line."""
    node.lineno = node.end_lineno = original.lineno
    node.col_offset = node.end_col_offset = original.col_offset
    return node
