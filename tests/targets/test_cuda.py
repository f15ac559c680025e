"""The graphs for "cuda", and half precision. They run on the CPU here; tests/gpu runs them on a GPU."""

import math

import numpy as np
import onnx_ir as ir
import pytest
import support
import torch
import torch.nn.functional as F
from graph_support import assert_same_bits, const, op_types, parse, run
from torch import nn

import exportsafe
from exportsafe.graph import kernels
from exportsafe.graph.opsets import set_opset
from exportsafe.graph.values import opset_of, walk
from exportsafe.targets import CUDA
from exportsafe.targets.legalizer import legalize

INTEGERS = [np.uint8, np.int8, np.int16, np.int32, np.int64]


def left_to_the_cpu(model):
    opset = opset_of(model)
    nodes = walk(model.graph)
    return [n.op_type for n in nodes if not kernels.runs(n, kernels.binding(n, opset), opset, "cuda")]


def for_cuda(body, feeds, opset=18):
    model = parse(body, feeds, opset=max(opset, 18), dynamic=True)
    set_opset(model, opset)
    assert legalize(model, CUDA) == []
    assert left_to_the_cpu(model) == []
    return model


def close_together(dtype):
    """Rows with ties, and with neighbours that a float cannot tell apart."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high - 1, high, high, low], [low + 1, low, low, low + 2], [5, 5, 5, 5]]
    middle = high // 2 + 1
    return np.array([*rows, [middle - 1, middle, middle + 1, middle - 2]], dtype)


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["Max", "Min"])
def test_integer_extremes_and_their_positions_are_exact(name, dtype, opset):
    x = close_together(dtype)
    position = for_cuda(f"y = Arg{name}<axis=1, keepdims=0>(x)", {"x": x}, opset)
    assert_same_bits(run(position, {"x": x}), [getattr(x, f"arg{name.lower()}")(1)])
    value = for_cuda(const("axes", "int64", [1]) + f"y = Reduce{name}<keepdims=0>(x, axes)", {"x": x}, opset)
    assert_same_bits(run(value, {"x": x}), [getattr(x, name.lower())(1)])
    reduced = {node.inputs[0].dtype for node in value.graph if node.op_type.startswith("Reduce")}
    assert reduced.isdisjoint({ir.DataType.INT32, ir.DataType.INT64})


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_extreme_of_no_integers_is_the_end_of_their_range(dtype):
    x = np.zeros((2, 0), dtype)
    for name, end in (("Max", np.iinfo(dtype).min), ("Min", np.iinfo(dtype).max)):
        model = for_cuda(const("axes", "int64", [1]) + f"y = Reduce{name}(x, axes)", {"x": x})
        assert_same_bits(run(model, {"x": x}), [np.full((2, 1), end, dtype)])


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_integer_padding_is_exact(mode, dtype, opset):
    x = close_together(dtype)
    feeds = {"x": x, "pads": np.array([1, 2, -1, 1]), "filling": np.array(x[0, 0])}
    model = for_cuda(f'y = Pad<mode="{mode}">(x, pads, filling)', feeds, opset)
    filling = {"constant_values": x[0, 0]} if mode == "constant" else {}
    assert_same_bits(run(model, feeds), [np.pad(x[:-1], ((1, 0), (2, 1)), mode, **filling)])


@pytest.mark.parametrize("name", ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"])
def test_functions_without_a_kernel_are_as_accurate_as_one(name):
    sizes = np.concatenate([np.logspace(-30, 38, 500), np.linspace(0, 4, 401), [math.inf, math.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (got,) = run(for_cuda(f"y = {name}(x)", {"x": x}), {"x": x})
    expected = getattr(torch, name.lower())(torch.from_numpy(x).double()).float()
    np.testing.assert_allclose(got, expected, rtol=4e-7)


def test_arithmetic_on_sizes_is_left_alone():
    body = "s = Shape(x) count = ReduceProd(s) longest = ArgMax(s) y = Add(count, longest)"
    model = parse(body, {"x": np.ones((2, 3))}, dynamic=True)
    legalize(model, CUDA)
    assert op_types(model) == ["Shape", "ReduceProd", "ArgMax", "Add"]


def everyday(x, ids):
    flags = x > 0
    rows = torch.where(flags.any(1), ids.argmax(1), flags.sum(1)) + ids.amax(1) + flags.byte().argmin(1)
    kept = torch.where(flags, x > 1, x < -1).all(0)
    return rows, kept, F.pad(ids, (1, 2), value=-1), torch.atan2(x, x + 1), ids.int().clamp(1, 5) * x.shape[0]


@pytest.mark.parametrize("opset", [17, 20, 22])
def test_an_everyday_model_has_only_cuda_kernels(opset):
    inputs = [(torch.randn(n, 4), torch.randint(9, (n, 4))) for n in (3, 5)]
    options = {"target": "cuda", "opset_version": opset, "verify": True}
    graph = support.round_trip(everyday, inputs, ({0: "n"}, {0: "n"}), **options)
    assert left_to_the_cpu(graph.program.model) == []


def checked(x, y):
    assert x.shape[0] > 2
    assert y.sum() < 100
    return x.exp() * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("optimized_again", [False, True])
def test_checks_still_stop_a_run(dtype, optimized_again, tmp_path):
    x, y = torch.ones(4, 3, dtype=dtype), torch.ones(2)
    options = {"dynamic_shapes": ({0: "n"}, None), "target": "cuda", "verify": False, "verbose": False}
    program = exportsafe.export(support.as_module(checked), (x, y), **options)
    if optimized_again:
        program.optimize()
    program.save(tmp_path / "model.onnx")
    loaded = exportsafe.load(tmp_path / "model.onnx")
    torch.testing.assert_close(loaded(x, y), checked(x, y))
    for rejected in ((x[:2], y), (x, y * 100)):
        with pytest.raises(RuntimeError, match="Reshape"):
            loaded(*rejected)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.into, self.out = nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        hidden = F.gelu(self.into(self.norm(x)))
        weights = (hidden @ hidden.mT / 3).softmax(-1)
        return x + self.out(torch.maximum(weights @ hidden, x.tanh()).relu() * x.sigmoid())


def dtypes_computed_in(model):
    found = {value.dtype for node in walk(model.graph) for value in node.outputs}
    return {dtype.name.lower() for dtype in found if dtype.is_floating_point()}


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("cuda", "float16"), ("cuda", "bfloat16"), ("portable", "float16"), ("web", "float16")],
)
def test_half_precision_stays_half_and_still_runs_on_a_cpu(target, dtype, tmp_path):
    model, file = Block().eval().to(getattr(torch, dtype)), tmp_path / "model.onnx"
    x = torch.randn(2, 5, 8).to(getattr(torch, dtype))
    exportsafe.export(model, (x,), file, target=target, verify=False, verbose=False)
    assert dtypes_computed_in(ir.load(file)) == {dtype}
    assert exportsafe.verify(model, file, [(x,)])
    torch.testing.assert_close(exportsafe.load(file)(x), model(x), atol=0.03, rtol=0.03)


@pytest.mark.parametrize(("opset", "computed_in"), [(20, {"bfloat16", "float"}), (22, {"bfloat16"})])
def test_bfloat16_follows_the_kernels_of_the_opset(opset, computed_in):
    model, x = nn.Conv2d(2, 2, 3).eval().bfloat16(), torch.randn(1, 2, 5, 5).bfloat16()
    program = exportsafe.export(model, (x,), target="cuda", opset_version=opset, verbose=False)
    assert dtypes_computed_in(program.model) == computed_in


@pytest.mark.parametrize("target", ["cuda", "portable", "web"])
@pytest.mark.parametrize("function", [lambda x: x.cumsum(0), F.softplus, lambda x: x.logsumexp(0)])
def test_what_half_precision_would_spoil_is_widened(function, target):
    graph = support.export(function, (torch.ones(4).half(),), target=target)
    risky = [n for n in graph.program.model.graph if n.op_type in ("CumSum", "Softplus", "ReduceLogSumExp")]
    assert {node.inputs[0].dtype for node in risky} == {ir.DataType.FLOAT}


@pytest.mark.parametrize("target", ["cuda", "portable", "web"])
def test_float16_is_rounded_as_in_eager_before_a_step(target, tmp_path):
    def steps(x):
        return (x * 100).long(), (x * 10).floor(), (x * 3) % 1, ((x * 0.25 + 0.5).clamp(0, 1) * 255).round()

    x, file = torch.randn(2000).half(), tmp_path / "model.onnx"
    exportsafe.export(support.as_module(steps), (x,), file, target=target, verify=False, verbose=False)
    torch.testing.assert_close(exportsafe.load(file)(x), steps(x), atol=0, rtol=0)
