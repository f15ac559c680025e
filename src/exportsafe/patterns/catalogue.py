"""A pattern is one record. Its rewrite, recipe page, round-trip test and benchmark all come from it."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from exportsafe.compat import dispatch
from exportsafe.compat.releases import MISSING, explain_missing
from exportsafe.tracing.core.settings import Rule

F = TypeVar("F", bound=Callable[..., Any])
_PATTERNS: dict[str, Pattern] = {}


@dataclass(frozen=True)
class Recipe:
    """A small model that shows a pattern. Each model is a class or function that takes no arguments.

    Attributes:
        before: the model as people write it, which `exportsafe.export` exports unchanged.
        inputs: returns argument tuples. The first is the example; the graph must be right on all.
        symptom: what plain `torch.onnx.export` makes of `before`. For the outcome "error" it is a piece
            of the real error text; otherwise a sentence.
        outcome: "error" (it fails to export, load or run), "wrong" (silently) or "slow".
        fails_on: the torch releases on which that outcome was seen.
        after: the same model with a helper, for plain `torch.onnx.export`.
        plain: the same model in PyTorch alone, for plain `torch.onnx.export`.
        operators: ONNX operators that our graph must hold.
    """

    before: Callable[[], torch.nn.Module]
    inputs: Callable[[], list[tuple[Any, ...]]]
    symptom: str
    outcome: str = "error"
    fails_on: tuple[str, ...] = ("2.13",)
    after: Callable[[], torch.nn.Module] | None = None
    plain: Callable[[], torch.nn.Module] | None = None
    dynamic_shapes: Any = None
    operators: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.outcome not in ("error", "wrong", "slow"):
            raise ValueError(f'outcome must be "error", "wrong" or "slow", not {self.outcome!r}')


@dataclass(eq=False)
class Pattern:
    """Creating one adds it to the catalogue.

    Attributes:
        id: lower-case words joined by hyphens. It never changes.
        title: what the model does, in a few words.
        cause: what plain `torch.onnx.export` gets wrong there.
        cure: what the rewrite does instead.
        example: for a pattern from outside exportsafe; ours lie beside their patterns.
    """

    id: str
    title: str
    cause: str
    cure: str
    example: Recipe | None = None
    _operators: list[tuple[Any, Rule, int]] = field(default_factory=list, init=False, repr=False)
    _functions: list[tuple[Any, Rule, int]] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", self.id):
            raise ValueError(f"a pattern's id is lower-case words joined by hyphens, not {self.id!r}")
        if not (self.title and self.cause and self.cure):
            raise ValueError(f"pattern {self.id!r} needs a title, a cause and a cure")
        self.module = sys._getframe(2).f_globals.get("__name__")
        if _PATTERNS.setdefault(self.id, self) is not self:
            raise ValueError(f"there is already a pattern {self.id!r}")

    @property
    def is_built_in(self) -> bool:
        return str(self.module).startswith("exportsafe.")

    @property
    def has_recipe(self) -> bool:
        return self.example is not None or self.is_built_in

    @property
    def recipe(self) -> Recipe:
        if not self.has_recipe:
            raise AttributeError(f"pattern {self.id!r} was made without an example, so it has no recipe")
        return self.example or importlib.import_module(f"{self.module}_recipe").RECIPE

    @property
    def targets(self) -> list[Any]:
        """The operators and functions that it has rules for."""
        return [target for target, _, _ in (*self._operators, *self._functions)]

    def rewrites(self, *operators: Any, priority: int = 0, takes_complex: bool = False) -> Callable[[F], F]:
        """Decorates a rule for ATen overloads, or for names such as "library::op" that may not be loaded.

        The rule gets every positional argument of the operator's schema, and the keyword-only ones that
        were given. It returns the operator's result, or NotImplemented to decline. Inside the rule, the
        same operator goes to the next rule, in order of falling priority, and then to torch.onnx.
        A call with anything complex in it reaches the rule only if `takes_complex`, or if it makes a view.
        """
        for operator in operators:
            if not isinstance(operator, (str, dispatch.OpOverload)):
                raise TypeError(
                    f"rewrites() takes overloads such as torch.ops.aten.add.Tensor, not {operator!r}"
                )
        return functools.partial(self._add, self._operators, operators, priority, takes_complex)

    def intercepts(self, *functions: Callable[..., Any], priority: int = 0) -> Callable[[F], F]:
        """Like `rewrites`, for Python functions and methods.

        A call is bound by the function's own signature, and matched to the rule's parameters by name, or
        else by position. A call that sets a parameter which the rule lacks does not reach the rule. A rule
        with `*args` gets the arguments as they were written.
        """
        return functools.partial(self._add, self._functions, functions, priority, True)

    def _add(
        self,
        table: list[tuple[Any, Rule, int]],
        targets: Iterable[Any],
        priority: int,
        takes_complex: bool,
        function: F,
    ) -> F:
        rule = Rule(self.id, function, takes_complex, self.is_built_in)
        table += [(target, rule, priority) for target in targets]
        return function


@functools.cache
def _load() -> None:
    package = importlib.import_module("exportsafe.patterns")
    for module in pkgutil.walk_packages(package.__path__, "exportsafe.patterns."):
        if module.name.endswith("_recipe"):
            continue
        known = set(_PATTERNS)
        try:
            importlib.import_module(module.name)
        except MISSING as error:  # this torch lacks something that the module names
            for name in _PATTERNS.keys() - known:
                if _PATTERNS[name].module not in sys.modules:
                    del _PATTERNS[name]
            warnings.warn(explain_missing(f"the module {module.name}", error), stacklevel=2)


def catalogue() -> dict[str, Pattern]:
    _load()
    return dict(sorted(_PATTERNS.items()))


def documented() -> dict[str, Pattern]:
    """The patterns that have a recipe, which a user's own need not."""
    return {name: pattern for name, pattern in catalogue().items() if pattern.has_recipe}


def _resolve(target: Any) -> Any:
    if not isinstance(target, str):
        return target
    namespace, _, name = target.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)


def rules(disabled: frozenset[str] = frozenset()) -> tuple[dict[Any, list[Rule]], dict[Any, list[Rule]]]:
    """The rules for each operator, and for each function."""
    patterns = catalogue()
    if unknown := sorted(disabled - patterns.keys()):
        raise ValueError(f"there is no pattern {unknown[0]!r}; the ids are {', '.join(patterns)}")
    enabled = [pattern for pattern in patterns.values() if pattern.id not in disabled]

    def table(entries: list[tuple[Any, Rule, int]]) -> dict[Any, list[Rule]]:
        by_target: dict[Any, list[Rule]] = {}
        for target, rule, _ in sorted(entries, key=lambda entry: -entry[2]):
            by_target.setdefault(_resolve(target), []).append(rule)
        return by_target

    return table([x for p in enabled for x in p._operators]), table(
        [x for p in enabled for x in p._functions]
    )
