import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graph_support import const, parse, run

from exportsafe import graph
from exportsafe.targets.legalizer import legalize

FEEDS = {"x": np.linspace(-2, 2, 30, dtype=np.float32).reshape(2, 3, 5), "c": np.array(True)}
BODY = const("axes", "int64", [1]) + const("w", "float", [1, 2, 3, 4, 5]) + const("pads", "int64", [1, 2])
BODY += """p, q = Split<axis=2, num_outputs=2>(x) s = Shape<start=1>(x) g = Gelu(x)
    n = LayerNormalization(x, w) m = Softmax<axis=1>(x) t = Trilu(x)
    d = Pad(x, pads, , axes) o = LessOrEqual(x, w)
    b = If(c)<then_branch=t() => (float[?,?,?] u) { u = ReduceMax(x, axes) },
              else_branch=e() => (float[?,?,?] v) { v = ReduceSum(x, axes) }>"""
OUTPUTS = "p,q,s,g,n,m,t,d,o,b"


@pytest.mark.parametrize("version", [11, 13, 17, 18, 21, 23])
def test_results_are_the_same_in_every_opset(version):
    # Opset 11 cannot split unevenly a length that is only known at run time.
    body = (
        BODY
        if version >= 13
        else BODY.replace("p, q = Split<axis=2, num_outputs=2>(x)", "p = Abs(x) q = Neg(x)")
    )
    model = parse(body, FEEDS, OUTPUTS, opset=20, dynamic=True)
    expected = run(model, FEEDS)
    graph.set_opset(model, version)
    legalize(model)
    assert model.opset_imports[""] == version
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    for got, wanted in zip(run(model, FEEDS), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(("start", "version"), [(18, 20), (20, 17)])
def test_changed_defaults_keep_their_meaning(start, version):
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 3, 4, 2) ** 3
    mode = "bicubic" if start == 18 else "cubic"
    model = parse(f'f = DFT(x) g = GridSample<mode="{mode}">(x, x)', {"x": x}, "f,g", start)
    expected = run(model, {"x": x})
    graph.set_opset(model, version)
    for got, wanted in zip(run(model, {"x": x}), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


def test_a_reshape_to_an_empty_axis_in_opset_13():
    feeds = {"x": np.ones((2, 0), np.float32), "s": np.array([0, 7, 3])}
    model = parse("y = Reshape<allowzero=1>(x, s)", feeds)
    graph.set_opset(model, 13)
    assert run(model, feeds)[0].shape == (0, 7, 3)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = BitwiseNot(i)", "BitwiseNot cannot be written in opset 17: the operator does not exist"),
        ("y = ReduceMax(i, i)", "axes must be constant"),
        ('y = ScatterElements<reduction="max">(i, i, i)', "no reduction='max'"),
        ("y = Resize<antialias=1>(i, , , i)", "no attribute 'antialias'"),
    ],
)
def test_what_cannot_be_said_is_refused(body, reason):
    with pytest.raises(graph.OpsetError, match=reason) as caught:
        graph.set_opset(parse(body, {"i": np.array([0])}), 17)
    assert caught.value.node is not None


@pytest.mark.parametrize("version", [6, 99, "18", True])
def test_unknown_versions_are_refused(version):
    with pytest.raises(graph.OpsetError, match="must be an integer from 7"):
        graph.set_opset(parse("y = Neg(x)", FEEDS), version)
