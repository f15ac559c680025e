"""Gives a generator function a second form, which returns the list of its items."""

import ast
import copy
from typing import Any

from exportsafe.capture.conversion import syntax
from exportsafe.capture.conversion.syntax import at, method, name

LISTING = "listing__"
_ITEMS = "yielded__"
YIELDS = (ast.Yield, ast.YieldFrom, ast.Await)


class _Appends(ast.NodeTransformer):
    def visit(self, node: Any) -> Any:
        return node if isinstance(node, syntax.SCOPES) else super().visit(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(node.value, (ast.Yield, ast.YieldFrom)):
            kind = "append" if isinstance(node.value, ast.Yield) else "extend"
            node.value = ast.copy_location(method(_ITEMS, kind, node.value.value), node)
        return node

    def visit_Return(self, node: ast.Return) -> Any:
        return node if node.value else at(ast.Return(name(_ITEMS)), node)


def as_listing(function: ast.FunctionDef, parameters: list[str]) -> ast.FunctionDef | None:
    """None unless it yields in a loop, takes nothing sent to it and returns no value."""
    scope = list(syntax.walk_scope(function.body))
    loops = [node for node in scope if isinstance(node, syntax.LOOPS)]
    if not syntax.contains(loops, YIELDS) or any(isinstance(x, ast.Return) and x.value for x in scope):
        return None
    body = [_Appends().visit(statement) for statement in copy.deepcopy(function.body)]
    if syntax.contains(body, YIELDS):
        return None
    start = ast.Assign([name(_ITEMS, store=True)], ast.List([], ast.Load()), lineno=function.lineno)
    body = [at(start, function), *body, at(ast.Return(name(_ITEMS)), body[-1])]
    return ast.fix_missing_locations(
        at(syntax.define(LISTING, syntax.parameters(*parameters), body), function)
    )
