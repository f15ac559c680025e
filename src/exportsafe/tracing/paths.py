"""Branches. Where Python needs an answer that only the running graph has, every answer is traced.

`fork` gives one answer. The innermost enclosing `join` then runs its code again for each other
answer, and merges what the paths end with into nested ONNX Ifs. If the paths cannot be merged
there, the next `join` outwards takes over, so the code in between is traced once for each path.
"""

from __future__ import annotations

import dis
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import sympy

from exportsafe.compat.dispatch import pytree
from exportsafe.errors import ExportError, Location, is_model_code, raised_at
from exportsafe.tracing import scalars
from exportsafe.tracing.frozen import freeze
from exportsafe.tracing.journal import Changes, Knowledge, Place, Spent
from exportsafe.tracing.merge import Merger, freeze_place
from exportsafe.tracing.program import CHECK, IF, Block, Node, Value
from exportsafe.tracing.runs import Run
from exportsafe.tracing.slots import Mismatch, Slots
from exportsafe.tracing.trace import Checkpoint, Restart, Trace, current, unwrap

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)
DEEPEST_NESTING = 28  # protobuf refuses messages nested more than 100 deep, and a subgraph takes three
MOST_PATHS = 128
_LONGEST_CONDITION = 8
UNCONVERTED = "the graph rejects inputs that take another path here than the example's"
SAME_FORM = "give it the same dtype, rank and structure on every path"


@dataclass(eq=False)
class Path:
    block: Block
    result: Any = None
    changes: Changes = field(default_factory=dict)
    error: Exception | None = None


@dataclass(eq=False)
class Fork:
    condition: sympy.Basic
    predicate: Value
    counter: int
    location: Location | None
    example: bool | None  # the answer for the example's sizes, if sizes alone decide it
    written: bool  # a condition in the model's own source, rather than one inside an operator
    arms: dict[bool, Block] = field(default_factory=dict)
    entered: dict[bool, int] = field(default_factory=dict)  # the counter at the start of each arm
    ends: dict[bool, Any] = field(default_factory=dict)  # a Fork or a Path

    @property
    def first(self) -> bool:
        return self.example is not False

    def paths(self) -> list[Path]:
        ends = self.ends.values()
        return [path for end in ends for path in (end.paths() if isinstance(end, Fork) else [end])]


@dataclass(eq=False)
class Unit:
    start: Checkpoint
    root: Fork | None = None
    script: list[tuple[Fork, bool]] = field(default_factory=list)
    position: int = 0

    def detours(self) -> list[Fork]:
        """The forks at which this path parts from the example's sizes."""
        return [
            point for point, answer in self.script[: self.position] if point.example not in (None, answer)
        ]


def rejection(error: E, location: Location | None = None) -> E:
    """Marks an error that the eager model raises too: the graph must fail on this path."""
    if not hasattr(error, "exportsafe_rejects"):
        error.exportsafe_rejects = location or current().location()  # type: ignore[attr-defined]
    return error


def is_rejection(error: BaseException) -> bool:
    """Whether the error was marked as one, or comes from a `raise` or `assert` in the model's code."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is not None:
        code = last.tb_frame.f_code
        deliberate = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        if deliberate and (is_model_code(code.co_filename) or code.co_name == "_check_with"):
            rejection(error, raised_at(error))
    return hasattr(error, "exportsafe_rejects")


def _rejects(end: Fork | Path) -> bool:
    return all(path.error for path in (end.paths() if isinstance(end, Fork) else [end]))


def failure_message(location: Location | None, text: str) -> str:
    where = f"{os.path.basename(location.file)}:{location.line}: " if location else ""
    return where + " ".join(text.split())[:200]


def _catchers(trace: Trace, kind: type[Exception]) -> list[Any]:
    caught = [each for types in trace.handlers for each in pytree.tree_leaves(types())]
    return [each for each in caught if issubclass(each, kind) or issubclass(kind, each)]


def precondition(condition: Callable[[], Any], message: str, kind: type[Exception] = RuntimeError) -> None:
    """What an ONNX operator checks by itself. It matters only where the model catches the error."""
    if _catchers(current(), kind):
        require(condition(), message, kind)


def require(condition: Any, message: str, kind: type[Exception] = RuntimeError) -> None:
    """Makes the graph fail where the condition is false, and takes it as true from here on."""
    trace, expression = current(), unwrap(condition)
    known = trace.facts.decide(expression)
    catchers = [] if known else _catchers(trace, kind)
    if known is False or (catchers and not fork(expression)):  # the model recovers, so it is a branch
        raise rejection(next((each for each in catchers if issubclass(each, kind)), kind)(message))
    if catchers:
        return
    if known is None:
        arguments = {"expected": True, "message": failure_message(trace.location(), message)}
        trace.record(CHECK, [scalars.to_value(trace, expression)], arguments, [])
        trace.facts.assume(expression)


def fork(condition: Any, written: bool = False, usual: bool | None = None, explicit: bool = False) -> bool:
    """The condition's truth on the path being traced.

    `written` marks a condition in the model's own source. `usual` stands for the example's answer
    where that is unknown.
    """
    trace, expression = current(), unwrap(condition)
    known = trace.facts.decide(expression)
    if known is None and not explicit:  # `cond` is asked for by name, so its functions need no source
        known = trace.may_fork(expression)
    if known is not None:
        return known
    unit: Unit = trace.units[-1]
    predicate = scalars.to_value(trace, expression)
    if unit.position == len(unit.script):
        if sum(bool(open_unit.script) for open_unit in trace.units) > DEEPEST_NESTING:
            refuse_nesting()
        example = trace.for_example(expression)
        example = usual if example is None else example
        new = Fork(expression, predicate, trace.counter, trace.location(), example, written)
        new.entered[new.first] = trace.counter
        if written and new.example is not None and trace.settings.survey is not None:
            trace.settings.survey.thresholds.update(abs(int(n)) for n in expression.atoms(sympy.Integer))
        _attach(unit, new)
        unit.script.append((new, new.first))
    point, answer = unit.script[unit.position]
    if point.condition != expression or point.counter != trace.counter:
        raise _diverged(point)
    unit.position += 1
    replaying = unit.position < len(unit.script)
    trace.block = Block() if replaying else point.arms.setdefault(answer, Block())
    trace.counter = point.entered[answer]
    trace.facts.assume(expression, answer)
    return answer


class _Diverged(ExportError):
    pass


def _diverged(point: Fork) -> _Diverged:
    cause = "the code before this branch does something else each time it runs"
    cure = "keep Python's own random numbers, clocks and caches out of the model"
    return _Diverged(cause, cure, "tensor-branch", point.location)


def refuse_nesting(location: Location | None = None) -> NoReturn:
    cause = f"branches and loops are nested more than {DEEPEST_NESTING} deep, which ONNX cannot store"
    cure = "write recursion as a loop, and a long chain of conditions as separate statements"
    raise ExportError(cause, cure, "tensor-branch", location)


def _attach(unit: Unit, end: Fork | Path) -> None:
    if unit.script:
        point, answer = unit.script[-1]
        point.ends[answer] = end
    elif isinstance(end, Fork):
        unit.root = end


def learn_unmerged(trace: Trace, site: Hashable) -> None:
    if site not in trace.lessons.unmerged:
        trace.lessons.unmerged[site] = None
        raise Restart


def unset_variable(error: BaseException) -> str | None:
    return str(error).split("'")[1] if isinstance(error, NameError) and "'" in str(error) else None


def notice_dropped(trace: Trace, error: BaseException) -> None:
    """A variable that a merge left unset is read after all."""
    name = unset_variable(error)
    if name in trace.dropped:
        trace.dropped[name]()


def join(
    run: Callable[[], T],
    site: Hashable = None,
    places: Iterable[Place] = (),
    *,
    final: bool = False,
    outermost: bool = False,
    rigid: bool = False,
) -> T:
    """Runs `run` on all its paths. `places` are the variables that it may assign.

    A `final` join has no join outside it to hand over to, and raises Mismatch instead. Nothing
    follows the `outermost` one, so it merges its result alone, whatever its rank. The result of a
    `rigid` one goes to torch, which cannot take a list whose length varies.
    """
    trace = current()
    instance = trace.tick(), site
    unmerged = trace.lessons.unmerged
    if not final and unmerged and (instance in unmerged or site in unmerged):
        return run()
    unit = Unit(trace.checkpoint())
    try:
        with trace.journal.watching(unit.start.mark):
            trace.units.append(unit)
            try:
                paths = _explore(trace, unit, run, list(places), instance)
            finally:
                trace.units.pop()
            if unit.root is None:
                return paths[0].result
            finish = _merge(trace, unit.start, unit.root, site or instance, outermost, rigid)
        return finish()
    except _Diverged:
        if not rigid or unit.root is None:
            raise
        trace.rollback(unit.start)  # torch has remembered a tensor's memory format, and now asks less
        return join(run, site, places, rigid=True)
    except Mismatch as mismatch:
        if unit.root is None:
            raise
        if final:
            raise Mismatch(*mismatch.args, unit.root.location) from None
    trace.rollback(unit.start)
    unmerged[instance] = None
    return run()


def _explore(
    trace: Trace, unit: Unit, run: Callable[[], Any], places: list[Place], instance: Hashable
) -> list[Path]:
    paths: list[Path] = []
    while True:
        for place in places:
            trace.journal.touch(place)
        try:
            result, error = run(), None
        except Exception as raised:
            if unit.root is None:
                raise
            result, error = None, _as_rejection(trace, raised, unit)
        if unit.position < len(unit.script):
            raise _diverged(unit.script[unit.position][0])
        paths.append(Path(trace.block, result, error=error))
        if unit.root is None:
            return paths
        paths[-1].changes = trace.journal.changes(unit.start.mark)
        if trace.units[0] is not unit and any(
            isinstance(place, Spent) for place, _ in paths[-1].changes.values()
        ):
            learn_unmerged(trace, instance)
            raise ExportError(
                "an iterator is advanced on some paths only", "index a list instead", "tensor-branch"
            )
        _attach(unit, paths[-1])
        trace.journal.rollback(unit.start.mark)
        while unit.script and unit.script[-1][1] != unit.script[-1][0].first:
            unit.script.pop()
        if not unit.script:
            return paths
        if len(paths) >= MOST_PATHS:
            _refuse_paths(unit.root)
        point = unit.script.pop()[0]
        point.entered[not point.first] = trace.counter
        unit.script.append((point, not point.first))
        unit.position, trace.counter, trace.block = 0, unit.start.counter, Block()


def _refuse_paths(root: Fork) -> NoReturn:
    cause = f"this branch and those after it leave more than {MOST_PATHS} paths that cannot be merged"
    raise ExportError(
        cause,
        "give each variable one dtype, rank and structure on every path",
        "tensor-branch",
        root.location,
    )


def _as_rejection(trace: Trace, error: Exception, unit: Unit) -> Exception:
    """Lets an error on one path stand as a run-time failure, if eager would raise it too."""
    if isinstance(error, (Mismatch, _Diverged)):
        raise error
    point = unit.script[-1][0]
    if not isinstance(error, ExportError):
        notice_dropped(trace, error)
        if any(isinstance(error, caught()) for caught in trace.handlers):
            raise Mismatch("an exception that is caught outside it is raised on some paths only")
        name = unset_variable(error)
        if name in trace.lessons.loop_variables or "NoneType" in str(error):
            rejection(error, raised_at(error))
        if is_rejection(error):
            return error
        if name is not None:
            cause = f"'{name}' is set in only one branch of a tensor-dependent if"
            raise ExportError(
                cause, "give it a value before the if", "tensor-branch", point.location
            ) from error
        cause = f"{type(error).__name__} on one side of the branch at {point.location}: {error}"
        cure = "raise an error of your own there if that path must not run"
        original, error = error, ExportError(cause, cure, "tensor-branch", raised_at(error))
        error.__cause__ = original
    if not unit.detours() or error.pattern in trace.settings.disabled:
        raise error
    # The example does not take this path, so the graph can serve its sizes and refuse the others.
    trace.notes["limit", f"{unit.detours()[0].location}: {UNCONVERTED}. On that path: {error.cause}"] = None
    return rejection(NotImplementedError(f"{UNCONVERTED}: {error.cause}"), unit.detours()[0].location)


def _first_split(end: Fork | Path) -> Fork | Path:
    while (
        isinstance(end, Fork)
        and (alive := [x for x in end.ends.values() if not _rejects(x)])
        and len(alive) == 1
    ):
        end = alive[0]
    return end


def _merge(
    trace: Trace, start: Checkpoint, root: Fork, site: Hashable, outermost: bool, rigid: bool
) -> Callable[[], Any]:
    """Prepares the merge from the state at `start`, and returns the function that completes it."""
    if _rejects(root):
        trace.rollback(start)
        raise next(path.error for path in root.paths() if path.error)
    split = _first_split(root)
    if isinstance(split, Path):

        def continue_alone() -> Any:
            trace.block = _assemble(trace, root, start.block, None)
            trace.journal.apply(split.changes)
            return split.result

        return continue_alone

    paths = [path for path in split.paths() if not path.error]
    since = start.mark.clock
    places = {key: place for path in paths for key, (place, _) in path.changes.items()}
    state = [place for place in places.values() if not (outermost or isinstance(place, Knowledge))]

    def on_each_path(action: Callable[[int], T]) -> list[T]:
        answers = []
        for index, path in enumerate(paths):
            trace.journal.apply(path.changes)
            trace.block = path.block
            answers.append(action(index))
            path.changes = trace.journal.changes(start.mark)
            trace.journal.rollback(start.mark)
        return answers

    rows = on_each_path(
        lambda i: [
            freeze(trace, paths[i].result, since),
            *(freeze_place(trace, place, since) for place in state),
        ]
    )
    slots = Slots(trace, split.counter, is_loop=False)
    merger = Merger(slots, since, lambda: learn_unmerged(trace, site))
    merger.any_rank = outermost
    merger.as_condition = lambda answers: _as_condition(split, dict(zip(paths, answers, strict=True)), slots)
    results, *columns = zip(*rows, strict=True)
    build_result = merger.value(results)
    if rigid and merger.runs:
        raise Mismatch("a list whose length varies")
    builders = [merger.place(place, column) for place, column in zip(state, columns, strict=True)]
    outputs = on_each_path(lambda i: [slot.source(trace, i) for slot in slots.all])
    for path, values in zip(paths, outputs, strict=True):
        path.block.outputs = values

    def finish() -> Any:
        trace.journal.apply({key: change for key, change in paths[0].changes.items() if _agreed(key, paths)})
        trace.block = _assemble(trace, root, start.block, slots)
        slots.fill(trace.block.outputs)
        for place, build in zip(state, builders, strict=True):
            trace.journal.set(place, build())
        for name in merger.dropped:
            trace.dropped[name] = merger.retry
        return build_result()

    return finish


def _agreed(key: Hashable, paths: list[Path]) -> bool:
    place, known = paths[0].changes[key]
    if not isinstance(place, Knowledge) or any(key not in path.changes for path in paths):
        return False

    def name(thing: Any) -> Any:
        return (
            thing.id if isinstance(thing, Value) else id(thing) if isinstance(thing, Run) else unwrap(thing)
        )

    return all(name(path.changes[key][1]) == name(known) for path in paths)


def _as_condition(end: Fork | Path, answers: dict[Path, Any], slots: Slots) -> Any:
    """The merged truth value as one expression, so that later branches can reason about it."""
    end = _first_split(end)
    if isinstance(end, Path):
        expression = False if answers[end] is None else answers[end]
    else:
        test, (yes, no) = (
            end.condition,
            (_as_condition(end.ends[side], answers, slots) for side in (True, False)),
        )
        if yes is None or no is None:
            return None
        expression = (test & yes) | (~test & no)
        if yes == sympy.true:
            expression = test | no
        elif no == sympy.true:
            expression = ~test | yes
    expression = sympy.sympify(expression)
    divides = any(
        "Div" in type(x).__name__ or "Mod" in type(x).__name__
        for x in expression.atoms(sympy.Function)
        if not x.args[-1].is_Number
    )
    small = len(expression.atoms(sympy.Rel)) <= _LONGEST_CONDITION
    return expression if small and not divides and slots.visible(expression) else None


def _assemble(trace: Trace, end: Fork | Path, block: Block, slots: Slots | None) -> Block:
    """Ends `block` with what follows the fork: an If, or a check and the one arm that can succeed."""
    while isinstance(end, Fork):
        alive = [side for side in (True, False) if not _rejects(end.ends[side])]
        if len(alive) == 2:
            assert slots is not None
            arms = tuple(_assemble(trace, end.ends[side], end.arms[side], slots) for side in alive)
            trace.block = block
            block.outputs = trace.record(IF, [end.predicate], {}, slots.new_metas(), arms)
            block.nodes[-1].location = end.location
            trace.report("tensor-branch", end.location)
            break
        failed = end.ends[not alive[0]]
        error: Any = (failed.paths()[0] if isinstance(failed, Fork) else failed).error
        location = error.exportsafe_rejects or end.location
        arguments = {
            "expected": alive[0],
            "message": failure_message(location, f"{type(error).__name__}: {error}"),
        }
        block.nodes += [Node(CHECK, (end.predicate,), arguments, [], location), *end.arms[alive[0]].nodes]
        block.outputs = end.arms[alive[0]].outputs
        trace.report("runtime-check", location)
        end = end.ends[alive[0]]
    return block
