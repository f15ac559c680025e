"""Generated index expressions equal eager, on sizes other than the example's."""

from dataclasses import dataclass

import pytest
import support
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

RANK = 4
SHAPES = [(3, 4, 2, 5), (5, 2, 4, 19), (1, 1, 1, 1), (0, 3, 2, 2), (2, 0, 1, 3), (2, 3, 3, 0), (4, 1, 3, 1)]
bounds = st.sampled_from([None, None, 0, 1, 2, -1, -3, 9, "n", "-n"])
slices = st.tuples(st.just("slice"), bounds, bounds, st.sampled_from([None, None, 2]))
simple = [
    "all",
    "new",
    "first",
    "last",
    "number",
    "index",
    "index",
    "int32",
    "column",
    "list",
    "mask",
    "masks",
]
entries = st.one_of(slices, *[st.tuples(st.sampled_from(simple))] * 3)


@dataclass
class Expression:
    entries: list
    from_the_end: bool
    value: str

    def key(self, x, ids, n):
        widths = [{"new": 0, "masks": 2}.get(kind, 1) for kind, *_ in self.entries]
        axis = RANK - sum(widths) if self.from_the_end else 0
        key = [...] * self.from_the_end
        for (kind, *options), width in zip(self.entries, widths, strict=True):
            key.append(self.entry(kind, options, x, axis, ids, n))
            axis += width
        return tuple(key)

    @staticmethod
    def entry(kind, options, x, axis, ids, n):
        if kind == "slice":
            return slice(*(n if bound == "n" else -n if bound == "-n" else bound for bound in options))
        fixed = {"all": slice(None), "new": None, "first": 0, "last": -1, "list": [-1]}
        if kind in fixed:
            return fixed[kind]
        size = x.shape[axis]
        if kind == "mask":
            return torch.arange(size) % 3 != n
        if kind == "masks":
            return (torch.arange(size)[:, None] + torch.arange(x.shape[axis + 1])) % 3 != n
        index = (ids + axis) % torch.sym_max(2 * size, 1) - size  # negative and repeated ones too
        return {"number": n % torch.sym_max(size, 1), "int32": index.int(), "column": index[:, None]}.get(
            kind, index
        )

    def values(self, old):
        if self.value == "number" or old.ndim == 0:
            return -7.0
        if self.value == "row":
            return torch.arange(old.shape[-1]) * 1.5
        return old * 2 if self.value == "function" else torch.arange(old.numel()).reshape(old.shape) / 4

    def __call__(self, x, ids, n):
        key = self.key(x, ids, n)
        written, updated = x.clone(), x.clone()
        written[key] = self.values(x[key])
        updated[key] += 1
        results = [x[key], written, updated]
        if all((isinstance(entry, torch.Tensor) and entry.ndim) or entry == slice(None) for entry in key):
            indices = [None if isinstance(entry, slice) else entry for entry in key]
            if any(entry is not None for entry in indices):
                values = torch.as_tensor(self.values(x[key]))
                results.append(torch.ops.aten.index_put(x, indices, values, True))
        return results


def fits(chosen):
    return sum({"new": 0, "masks": 2}.get(kind, 1) for kind, *_ in chosen) <= RANK


tensor_entries = st.tuples(st.sampled_from(["all", "all", "index", "int32", "column", "mask", "masks"]))
expressions = st.builds(
    Expression,
    st.one_of(*(st.lists(kind, min_size=1, max_size=4) for kind in (entries, tensor_entries))).filter(fits),
    st.sampled_from([False, False, True]),
    st.sampled_from(["number", "row", "function", "each"]),
)


def accepted_inputs(expression, shapes):
    """The inputs on which eager does not raise."""
    torch.manual_seed(0)
    for shape in shapes:
        for count, n in ((3, 1), (1, 2), (0, 0), (2, 0)):
            args = torch.randn(shape), torch.randint(50, (count,)), torch.tensor(n)
            try:
                expression(*args)
            except (IndexError, RuntimeError):
                continue
            yield args


@pytest.mark.parametrize("dynamic", [True, False])
@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(expression=expressions.filter(lambda e: any(accepted_inputs(e, SHAPES[1:2]))))
def test_read_write_and_accumulate(dynamic, expression):
    inputs = list(accepted_inputs(expression, SHAPES if dynamic else SHAPES[1:2]))
    if dynamic:
        support.round_trip(expression, inputs, (dict(enumerate("abcd")), {0: "k"}, None))
    else:
        x, ids, n = inputs[0]
        support.round_trip(expression, [(x, ids, n), (-x, ids.flip(0), n)])
