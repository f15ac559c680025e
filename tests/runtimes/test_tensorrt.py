"""Each of TensorRT's limits: an engine is built, and ONNX Runtime finds the graph equal to eager."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import support
import torch
import torch.nn.functional as F

import exportsafe
from exportsafe.runtime.engines.tensorrt import build_engine
from exportsafe.targets import TENSORRT
from exportsafe.targets.legalizer import legalize


def floats(*shape):
    return lambda rows: (torch.randn(rows, *shape),)


def whole(dtype):
    def make(rows):
        limits = torch.iinfo(dtype)
        x = torch.randint(limits.min, limits.max, (rows, 4), dtype=dtype)
        x[0] = torch.tensor([limits.min, limits.max, 0, 1], dtype=dtype)
        return (x,)

    return make


def with_places(rows):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def integer_arithmetic(a):
    shifts = a.flip(1) % 7
    wrapped = (
        a * 7 + 100 - a // 3,
        -a,
        a.abs(),
        a.amax(1),
        a.to(torch.int16).mul(999).int(),
        a.to(torch.uint8),
    )
    return *wrapped, ~a, a >> shifts, a << shifts, a & 15, a & a.flip(1), a | 90, a ^ a.flip(0)


def integer_products(a):
    a = a % 9
    return a @ a.T, a[0] @ a.T, a @ a[0], a**3, a[0] ** a, (a * 2**55 + 1).sum(1)


def few_dimensions(x):
    row, flags = x[0], x > 0
    return row.argmax(), row.argmin(), row.softmax(0), row.log_softmax(0), x.sum().sum(), flags.amax(0)


def scatters(x, places):
    table, index = torch.zeros(3, 4), places[:, None].expand_as(x)
    reduced = [table.scatter_reduce(0, index, x, kind) for kind in ("sum", "prod", "amax", "amin")]
    return *reduced, table.index_put((places,), x, accumulate=True)


def windows(x):
    patches = F.unfold(x, 3, padding=1, stride=2)
    pooled = *F.max_pool2d(x, 2, return_indices=True), F.max_pool2d(x, 2, dilation=2)
    return *pooled, F.fold(patches, (6, 6), 3, padding=1, stride=2), F.conv2d(x, x[:, :, :3, :3])


def losses(x, target):
    weight = torch.tensor([1.0, 2.0, 3.0, 4.0])
    return F.cross_entropy(x, target, weight, ignore_index=1), F.nll_loss(x, target, reduction="none")


def chain_of_branches(x):
    total = x.sum()
    if total > 1:
        return x.sin()
    if total > 0:
        return x.cos()
    return x * 2 if total > -1 else x + 1


def size_from_a_branch(x):
    k = 3
    if x.shape[0] < 3:
        k = x.shape[0]
    return x.topk(k, 0).values


def padded_or_trimmed(x):
    if x.shape[0] > 4:
        x = x[:4]
    elif x.shape[0] < 4:
        x = F.pad(x, (0, 0, 0, 4 - x.shape[0]))
    return x * 2


def loops(x):
    stacked, rounds = torch.stack([row.cumsum(0) for row in x]), 0
    while x.abs().sum() > 1:
        x, rounds = x / 2, rounds + 1
    return stacked, x, rounds


def computed_places(x):
    start = x[0, :2].argmax()
    return x.narrow(1, start, 2), x.roll(int(start), 1)


MODELS = {
    "uint8": (integer_arithmetic, whole(torch.uint8)),
    "int8": (integer_arithmetic, whole(torch.int8)),
    "int64": (integer_arithmetic, whole(torch.int64)),
    "integer products": (integer_products, whole(torch.int64)),
    "few dimensions": (few_dimensions, floats(4)),
    "scatters": (scatters, with_places),
    "windows": (windows, floats(2, 6, 6)),
    "losses": (losses, with_places),
    "labels": (lambda x: torch.einsum("aB,CB->aC", x, x), floats(4)),
    "chain of branches": (chain_of_branches, floats(4)),
    "size from a branch": (size_from_a_branch, floats(4)),
    "padded or trimmed": (padded_or_trimmed, floats(4)),
    "loops": (loops, floats(4)),
    "computed places": (computed_places, floats(4)),
}


def build(proto, inputs, folder):
    onnx.save(proto, folder / "model.onnx")
    names = [value.name for value in proto.graph.input]
    build_engine(str(folder / "model.onnx"), [dict(zip(names, args, strict=True)) for args in inputs])


@pytest.mark.parametrize("name", MODELS)
def test_an_engine_is_built_from_a_graph_that_equals_eager(name, tmp_path):
    model, make = MODELS[name]
    torch.manual_seed(0)
    inputs = [make(rows) for rows in (5, 2, 4, 7)]
    graph = support.round_trip(
        model, inputs, tuple({0: "n"} for _ in inputs[0]), target="tensorrt", checks=False
    )
    build(graph.proto, [[x.numpy() for x in args] for args in inputs], tmp_path)


def test_topk_of_a_long_axis_ranks_nan_above_infinity(tmp_path):
    def model(x):
        return x.topk(4).values, x[:, :6].topk(5, largest=False).values, x[:, :6].sort(stable=True).indices

    x = torch.randn(3, 5000)
    x[0, :6] = torch.tensor([torch.inf, torch.nan, 1, -torch.inf, torch.nan, torch.inf])
    x[1, :6] = torch.tensor([torch.nan] * 5 + [torch.inf])
    build(support.round_trip(model, [(x,)], target="tensorrt").proto, [[x.numpy()]], tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_half(dtype):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU(), torch.nn.Softmax(-1)).to(dtype).eval()
    program = exportsafe.export(model, (torch.randn(3, 4, dtype=dtype),), target="tensorrt", verbose=False)
    assert {node.outputs[0].dtype.bitwidth for node in program.model.graph} == {16}
    assert any("built and not run" in note for note in program.report.notes)


def legalized(signature, body):
    """The model as written, and as TensorRT gets it."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {signature} {{ {body} }}')
    model = ir.from_proto(onnx.load_from_string(proto.SerializeToString()))
    legalize(model, TENSORRT)
    assert not TENSORRT.refusals(model)
    return proto, ir.to_proto(model)


def constant(name, dtype, values):
    return f"{name} = Constant<value = {dtype} {{{values}}}>()"


def quantizers(dtype, zero):
    parameters = constant("s", "float", 0.05) + constant("z", dtype, zero)
    return f"{parameters} q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"


GRAPHS = {
    "symmetric int8": quantizers("int8", 0),
    "int8 off centre": quantizers("int8", 100),
    "uint8": quantizers("uint8", 7),
    "a round without a limit": constant("go", "bool", 1)
    + """y = Loop(, go, x) <body = b (int64 i, bool c, float[6] s) => (bool d, float[6] t) {
        f = Cast<to = 1>(i) t = Add(s, f) k = Constant<value_int = 3>() d = Less(i, k) }>""",
    "padded sizes": constant("p", "int64[2]", "1, 0")
    + constant("one", "int64", 1)
    + "s = Shape(x) t = Pad(s, p, one) r = Reshape(x, t) y = Squeeze(r)",
    "colliding rows": constant("i", "int64[6, 1]", "0, 2, 2, -1, 5, 0")
    + 'y = ScatterND<reduction = "add">(x, i, x)',
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_rewrite_keeps_what_the_standard_defines(name, tmp_path):
    before, after = legalized("(float[6] x) => (float[6] y)", GRAPHS[name])
    x = np.array([-9, -0.075, 0, 0.125, 1.3, 20], np.float32)
    expected, found = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        for model in (before, after)
    )
    np.testing.assert_array_equal(found, expected)
    assert any(node.op_type == "QuantizeLinear" for node in after.graph.node) == (name == "symmetric int8")
    build(after, [[x]], tmp_path)


def test_the_builder_rejects_what_the_rewrites_avoid(tmp_path):
    before, _ = legalized("(float[6] x) => (float[6] y)", GRAPHS["int8 off centre"])
    with pytest.raises(RuntimeError, match="zero point"):
        build(before, [[np.zeros(6, np.float32)]], tmp_path)
