"""What a rule can say beyond plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from exportsafe.compat.dispatch import OpOverload
from exportsafe.errors import ExportError
from exportsafe.targets import Target
from exportsafe.tracing.aten.intrinsics import truth
from exportsafe.tracing.aten.shape_inference import infer, is_defined
from exportsafe.tracing.aten.view_or_copy import broadcast as broadcast
from exportsafe.tracing.control.loops import loop
from exportsafe.tracing.control.paths import fork, join, require
from exportsafe.tracing.core import scalars
from exportsafe.tracing.core.journal import Box
from exportsafe.tracing.core.program import Meta, Number, Value, furthest, map_arguments
from exportsafe.tracing.core.tensors import as_tensor, known_data, value_of
from exportsafe.tracing.core.trace import SYMBOLIC, current, running, unwrap

T = TypeVar("T")
Shape = Sequence[Any]
# Along an axis before the last.
_CARRY_COMPLEX = {"Identity", "Gather", "Concat", "Slice", "Split", "Compress"}


def _input(thing: object) -> Value | None:
    if thing is None or isinstance(thing, torch.Tensor):
        return thing if thing is None else value_of(thing)
    if isinstance(thing, (list, tuple)):
        return scalars.to_vector(current(), thing)
    return scalars.to_value(current(), thing)


def onnx_outputs(
    op_type: str, *inputs: Any, outputs: Sequence[tuple[torch.dtype, Shape]], **attributes: Any
) -> list[torch.Tensor]:
    """Adds one ONNX node with several outputs, each given as (dtype, shape). See `onnx_op`."""
    trace = current()
    is_complex = any(isinstance(x, torch.Tensor) and x.is_complex() for x in inputs)
    if is_complex and trace.stack.rules and (op_type not in _CARRY_COMPLEX or attributes.get("axis", 0) < 0):
        raise ExportError(
            f"ONNX's {op_type} does not take complex tensors",
            "apply the operator to the real and imaginary parts",
            trace.stack.rules[-1].rule.pattern,
        )
    device = furthest(x.device for x in inputs if isinstance(x, torch.Tensor))
    metas = []
    for dtype, shape in outputs:
        sizes = tuple(trace.new_size() if size is None else trace.size(size) for size in shape)
        for size in sizes:
            trace.facts.constrain(size, 0, float("inf"))
        metas.append(Meta(dtype, sizes, device))
    return [as_tensor(value) for value in trace.record(op_type, [*map(_input, inputs)], attributes, metas)]


def onnx_op(
    op_type: str,
    *inputs: Any,
    shape: Shape | None = None,
    dtype: torch.dtype | None = None,
    **attributes: Any,
) -> torch.Tensor:
    """Adds one ONNX node, spelled as in opset 18, and returns its output.

    An input is a tensor, None, a list of sizes (an int64 vector) or a number (an int64, double or bool
    scalar). `dtype` and `shape` are taken on trust and default to the first input's; None in `shape`
    is a size that is read from the output when it is needed. A complex tensor has a last axis of 2
    in the graph, which `shape` leaves out. `version=N` is for a node spelled as in a later opset.
    """
    outputs = [(dtype or inputs[0].dtype, inputs[0].shape if shape is None else shape)]
    return onnx_outputs(op_type, *inputs, outputs=outputs, **attributes)[0]


def new_size() -> Any:
    """A size for several `onnx_op` results to share. The first result that has it defines it."""
    return current().wrap(current().new_size())


def result_shapes(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """The (dtype, shape) of each result of an ATen operator; raises what torch would raise."""
    trace = current()
    metas = infer(trace, op, args, kwargs)

    def describe(meta: Any) -> Any:
        return meta and (meta.dtype, [trace.wrap(n) if is_defined(trace, n) else None for n in meta.shape])

    return [describe(meta) for meta in metas] if isinstance(metas, (list, tuple)) else describe(metas)


def known(condition: bool | torch.SymBool) -> bool:
    """Whether the condition is provably true. Unlike `if condition`, this never makes a branch."""
    return condition if isinstance(condition, bool) else current().facts.decide(unwrap(condition)) is True


def is_static(*numbers: Any) -> bool:
    """Whether none of them is a number that is known only at run time."""
    return not any(isinstance(number, SYMBOLIC) for number in numbers)


def assume(condition: bool | torch.SymBool) -> None:
    """States what is true by construction. Nothing checks it."""
    if isinstance(condition, SYMBOLIC):
        current().facts.assume(unwrap(condition))


def constant_value(tensor: torch.Tensor) -> Any:
    """The tensor's values as a NumPy array, if they depend on no input; otherwise None."""
    return None if known_data(tensor) is None else tensor.numpy()


def produced_by(tensor: torch.Tensor) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The ATen call that gave the tensor its present value, or (None, (), {})."""
    origin = value_of(tensor).origin
    if origin is None:
        return None, (), {}
    args, kwargs = map_arguments(lambda x: as_tensor(x) if isinstance(x, Value) else x, origin[1:])
    return origin[0], args, kwargs


def same_value(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two tensors are one value in the graph."""
    return value_of(a).id == value_of(b).id


def _memo_key(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return ("rule", *(value_of(x).id if isinstance(x, torch.Tensor) else x for x in key))


def remember(*key: Any, result: Any) -> Any:
    """Keeps a result for `recall`, on this path only, and returns it. Tensors count by their values now."""
    kept = map_arguments(lambda x: value_of(x) if isinstance(x, torch.Tensor) else x, result)
    current().remember(_memo_key(key), kept)
    return recall(*key)


def recall(*key: Any) -> Any:
    """What `remember` kept under this key on the way here, or None."""
    kept = current().memo.get(_memo_key(key))
    return map_arguments(lambda x: as_tensor(x) if isinstance(x, Value) else x, kept)


def note(kind: str, text: str) -> None:
    """Tells of a loss (kind "precision"), or of a result that is unique only up to sign ("unstable")."""
    log = current().log
    (log.unstable if kind == "unstable" else log.warnings)[text] = None


def opset() -> int:
    """The opset of the file that is being made."""
    return current().settings.opset


def target() -> str:
    """The name of the target that the file is made for, such as "cpu"."""
    return current().settings.target.name


def capabilities() -> Target:
    """That target's record: what it has, what it lacks, and what is fast there."""
    return current().settings.target


def assumes_finite() -> bool:
    """Whether the user lets a rule leave out what only guards against NaN, infinities and far tails."""
    return current().settings.assume_finite


def check(condition: Number | torch.Tensor, message: str) -> None:
    """Fails with the message where the condition (a number or a one-element tensor) is false."""
    if running() is not None:
        require(truth(condition), message)
    elif not condition:
        raise RuntimeError(message)


def cond(condition: Number | torch.Tensor, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`if_true() if condition else if_false()`, as one ONNX If where only the run can tell."""
    if running() is None:
        return if_true() if condition else if_false()
    test = truth(condition)
    return join(lambda: if_true() if fork(test, explicit=True) else if_false())


def for_loop(
    count: Any,
    body: Callable[..., Sequence[Any]],
    carried: Sequence[Any],
    proceed: Callable[..., Any] | None = None,
) -> tuple[Any, ...]:
    """`for i in range(count): carried = body(i, *carried)`, as one ONNX Loop, even for a fixed count.

    With `proceed`, the loop also stops once `proceed(*carried)` is false, and `count` may be None.
    """
    trace = running()
    state = Box(tuple(carried), trace.journal.clock if trace else 0, "what the loop carries")

    def going() -> Any:
        return True if proceed is None else truth(proceed(*state.value)) if trace else proceed(*state.value)

    def step(index: Any) -> Any:
        result = tuple(body(index, *state.value))
        if len(result) != len(state.value):
            raise ExportError(f"the loop's body returns {len(result)} values, but carries {len(state.value)}")
        state.value = result
        return going()

    if trace is not None:
        loop(step, count, going(), places=[state])
        return state.value
    index, running_on = 0, going()
    while running_on and (count is None or index < count):
        running_on, index = step(index), index + 1
    return state.value


def while_loop(
    proceed: Callable[..., Any], body: Callable[..., Sequence[Any]], carried: Sequence[Any]
) -> tuple[Any, ...]:
    """`while proceed(*carried): carried = body(*carried)`, as one ONNX Loop."""
    return for_loop(None, lambda _, *values: body(*values), carried, proceed)
