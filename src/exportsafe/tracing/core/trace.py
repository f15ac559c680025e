"""The state of one trace: the program so far, what is known, and where we are in the model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import sympy
import torch

from exportsafe.compat import shapes
from exportsafe.errors import ExportError, Location, caller
from exportsafe.tracing.core.active import active_trace, run_as
from exportsafe.tracing.core.aliasing import Aliasing
from exportsafe.tracing.core.facts import Facts
from exportsafe.tracing.core.journal import Journal, Knowledge, Mark
from exportsafe.tracing.core.program import CONSTANT, Block, Meta, Node, Value

T = TypeVar("T")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RANDOM = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")


@dataclass(frozen=True)
class Rule:
    """A pattern's rewrite of one operator or function. It returns NotImplemented to decline."""

    pattern: str
    function: Callable[..., Any]
    takes_complex: bool = False
    built_in: bool = True


@dataclass
class Survey:
    """What tracing met, kept even if it fails. A trace with a survey goes on past an operator that it
    must refuse, so its graph may have holes."""

    applied: dict[tuple[str, Location | None], None] = field(default_factory=dict)
    refusals: list[ExportError] = field(default_factory=list)
    thresholds: set[int] = field(default_factory=set)  # the numbers that branches compare input sizes with


@dataclass
class Settings:
    opset: int
    target: str = "cpu"
    operator_rules: dict[Any, list[Rule]] = field(default_factory=dict)
    function_rules: dict[Any, list[Rule]] = field(default_factory=dict)
    translations: dict[Any, Callable[..., Any]] = field(default_factory=dict)
    disabled: frozenset[str] = frozenset()
    survey: Survey | None = None


@dataclass
class Hints:
    """What earlier attempts at the same model found out."""

    unmerged: dict[Hashable, Any] = field(default_factory=dict)  # branches whose paths stay apart
    peeled: dict[Hashable, int] = field(default_factory=dict)  # iterations to run before a Loop
    alternating: dict[Hashable, set[str]] = field(default_factory=dict)  # a loop's variables of several forms
    unrolled: set[Hashable] = field(default_factory=set)
    loop_variables: set[str] = field(default_factory=set)  # unset only if a loop never runs
    written_arrays: set[Location] = field(default_factory=set)  # NumPy arrays that get traced values
    listed_generators: set[Hashable] = field(default_factory=set)  # they run to their end when called
    failed_lowerings: dict[Any, str] = field(default_factory=dict)
    follows_weights: bool = False  # the model takes gradients that need autograd to follow its weights
    kept_gradients: set[int] = field(default_factory=set)  # weights whose .grad a call leaves for the next


class Restart(BaseException):
    """A lesson was learned that needs a fresh trace. No `except Exception` may swallow it."""


@dataclass(frozen=True)
class Checkpoint:
    mark: Mark
    counter: int
    block: Block
    length: int


class Trace:
    def __init__(self, settings: Settings, hints: Hints) -> None:
        self.settings, self.hints = settings, hints
        self.root = self.block = Block()
        self.counter = 0
        self.journal = Journal()
        self.facts = Facts(self.journal)
        self.aliasing = Aliasing()
        self.memo: dict[Hashable, Any] = {}
        self.bindings: dict[sympy.Symbol, tuple[Value, int | None]] = {}
        self.examples: dict[sympy.Symbol, int] = {}  # the example's size for each input dimension
        self.derived: dict[sympy.Symbol, frozenset[sympy.Symbol]] = {}  # what Python arithmetic made it from
        self.unrollable: set[sympy.Symbol] = set()  # indices of Loops that could be written out instead
        self.lazy_iterators: dict[int, tuple[Any, Any]] = {}
        self.from_data: set[int] = set()  # values that depend on more than the inputs' sizes
        self.broadcasts: dict[sympy.Symbol, frozenset[Any]] = {}
        self.weights: dict[int, Any] = {}  # the cell of each real tensor, by id
        self.weight_names: dict[int, str] = {}
        self.module_names: dict[int, str] = {}
        self.modules: list[str] = []  # the paths of the modules that are running
        self.regions: list[Any] = []
        self.handlers: list[Callable[[], Any]] = []  # what the enclosing `try` statements catch
        self.dropped: dict[str, Callable[[], None]] = {}  # what to do if such a variable is read
        self.running_rules: list[Rule] = []
        self.applied: dict[tuple[str, Location | None], None] = {}
        self.notes: dict[tuple[str, str], None] = {}
        self.modes_read: set[tuple[int, str]] = set()  # modules' attributes that gave a string or an enum
        self.has_segments = False
        self.fixable_segments: list[Hashable] = []  # lists that can be held to their usual length instead
        self.in_operator = False  # below autograd
        self.differentiates = False  # the model asked for the gradient of a tensor
        self.is_exporting: Callable[[], bool] = lambda: True  # the answer when the model asks
        self.asked_if_exporting = False
        self.may_fork: Callable[[sympy.Basic], bool | None] = lambda condition: None  # or else the answer
        self.probe: Any = None  # set while a fake kernel runs
        self.env: Any = None
        self.fakes: Any = None
        self.convert: Callable[[Any], Any] = lambda function: function  # converts Python control flow
        self.functions: Any = None  # the torch function mode
        self.active: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self._wrapped: dict[tuple[sympy.Basic, type], Any] = {}

    def tick(self) -> int:
        self.counter += 1
        self.from_data.discard(self.counter)
        return self.counter

    def location(self) -> Location | None:
        found = caller()
        return dataclasses.replace(found, module=self.modules[-1]) if found and self.modules else found

    def report(self, pattern: str, location: Location | None = None) -> None:
        """Notes that the model needs a pattern here. What a rule does inside is its own affair."""
        if self.running_rules:
            return
        location = location or self.location()
        if pattern in self.settings.disabled:
            raise ExportError(
                "this line needs a pattern that is switched off", "switch it on", pattern, location
            )
        self.applied[pattern, location] = None
        if self.settings.survey is not None:
            self.settings.survey.applied[pattern, location] = None

    def new_value(self, meta: Meta) -> Value:
        return Value(self.tick(), meta)

    def record(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        metas: Sequence[Meta],
        blocks: tuple[Block, ...] = (),
    ) -> list[Value]:
        outputs = [self.new_value(meta) for meta in metas]
        self.block.nodes.append(Node(op, tuple(args), kwargs, outputs, self.location(), blocks))
        for value in outputs:
            self.bind_sizes(value)
        if self._reads_data(self.block.nodes[-1]):
            self.from_data.update(value.id for value in outputs)
        return outputs

    def _reads_data(self, node: Node) -> bool:
        inner = [value for block in node.blocks for value in block.outputs]
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.op, "tags", ()) or node.op in _RANDOM
        return is_random or (
            node.op != "Shape" and any(value.id in self.from_data for value in (*node.reads(), *inner))
        )

    def bind_sizes(self, value: Value) -> None:
        """A size that nothing defines yet is read from this tensor when the graph needs it."""
        for axis, size in enumerate(() if value.meta.sequence else value.meta.shape):
            if isinstance(size, sympy.Symbol) and size not in self.bindings:
                self.bindings[size] = value, axis

    def constant(self, tensor: torch.Tensor) -> Value:
        value = Value(self.tick(), Meta(tensor.dtype, tuple(tensor.shape), tensor.device), data=tensor)
        self.block.nodes.append(Node(CONSTANT, (), {"tensor": tensor}, [value], None))
        return value

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Makes something once on this path."""
        if key not in self.memo:
            self.remember(key, make())
        return self.memo[key]

    def remember(self, key: Hashable, value: Any) -> None:
        self.journal.set(Knowledge(self.memo, key), value)

    def new_symbol(self, kind: type = int, nonnegative: bool = False) -> sympy.Symbol:
        # torch takes names with these prefixes for sizes that it has no example of.
        if kind is float:
            symbol = sympy.Symbol(f"uf{self.tick()}")
        else:
            symbol = sympy.Symbol(f"u{self.tick()}", integer=True, nonnegative=nonnegative or None)
        self.bindings.pop(symbol, None)  # a path that was rolled back may have used the name
        self.broadcasts.pop(symbol, None)
        self.derived.pop(symbol, None)
        self.unrollable.discard(symbol)
        return symbol

    def new_size(self) -> sympy.Symbol:
        return self.new_symbol(int, nonnegative=True)

    def wrap(self, expression: Any, kind: type = int) -> Any:
        """The Python number, or else torch's symbolic number, for an expression."""
        if not isinstance(expression, sympy.Basic) or not expression.free_symbols:
            return kind(expression)
        if (expression, kind) not in self._wrapped:
            self._wrapped[expression, kind] = shapes.wrap_expression(expression, kind, self.env)
        return self._wrapped[expression, kind]

    def size(self, number: Any) -> Any:
        return self.facts.simplify(unwrap(number))

    def for_example(self, condition: sympy.Basic) -> bool | None:
        """The condition's truth for the example's sizes, if they alone decide it."""
        if not condition.free_symbols <= self.examples.keys():
            return None
        try:
            return bool(
                condition.xreplace({x: sympy.Integer(self.examples[x]) for x in condition.free_symbols})
            )
        except (ZeroDivisionError, TypeError, AssertionError):
            return None

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.journal.mark(), self.counter, self.block, len(self.block.nodes))

    def rollback(self, checkpoint: Checkpoint) -> None:
        self.journal.rollback(checkpoint.mark)
        self.counter, self.block = checkpoint.counter, checkpoint.block
        del self.block.nodes[checkpoint.length :]

    def running(self) -> contextlib.AbstractContextManager[None]:
        return run_as(self)


def unwrap(number: Any) -> Any:
    """The expression inside a symbolic number; anything else as it is."""
    if not isinstance(number, SYMBOLIC):
        return number
    expression = getattr(number.node, "expr", None)
    if expression is None:  # a constant that passed through C++
        return kind_of(number)(number)
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def kind_of(number: Any) -> type:
    if isinstance(number, (bool, torch.SymBool)):
        return bool
    return float if isinstance(number, (float, torch.SymFloat)) else int


def running() -> Trace | None:
    return cast("Trace | None", active_trace())


def current() -> Trace:
    trace = running()
    if trace is None:
        raise RuntimeError("this tensor was made while exportsafe traced a model, and holds no data")
    return trace
