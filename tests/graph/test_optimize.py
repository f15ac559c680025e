import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graph_support import assert_same_bits, const, floats, op_types, parse, run
from hypothesis import given, settings
from hypothesis import strategies as st

from exportsafe import graph

X = {"x": floats([0, -0.0, 1], [np.nan, np.inf, -2])}


def optimized(body, feeds=X, **options):
    """The optimized model, after a check that it is valid and gives the same bits."""
    model = parse(body, feeds, **options)
    graph.optimize(model)
    assert_same_bits(
        run(model, feeds, optimized=False), run(parse(body, feeds, **options), feeds, optimized=False)
    )
    return model


def add_weight(model, name, array):
    """Binds the input `name` to an initializer."""
    (value,) = [value for value in model.graph.inputs if value.name == name]
    value.const_value = ir.tensor(array, name=name)
    model.graph.register_initializer(value)
    return value


@pytest.mark.parametrize(
    ("op", "number"), [("Add", 1e-8), ("Add", 0.0), ("Mul", 1 - 1e-6), ("Div", 1 + 1e-6)]
)
def test_nearly_idle_arithmetic_stays(op, number):
    assert op_types(optimized(const("c", "float", number) + f"y = {op}(x, c)")) == [op]


def test_idle_operators_go():
    body = const("one", "float", 1) + const("shape", "int64", [2, 3]) + const("zero", "int64", [0])
    body += const("end", "int64", [9])
    body += """a = Mul(one, x) b = Reshape(a, shape) c = Expand(b, shape) d = Slice(c, zero, end)
        e = Transpose<perm=[1,0]>(d) f = Transpose<perm=[1,0]>(e) g = Cast<to=11>(f) h = CastLike(g, x)
        i = Dropout(h) j = Concat<axis=0>(i) unused = Exp(x) y = Neg(j)"""
    assert op_types(optimized(body)) == ["Neg"]


def test_broadcasts_and_lossy_casts_stay():
    body = const("one", "float", [1]) + "a = Cast<to=10>(x) b = Cast<to=1>(a) y = Mul(b, one)"
    assert op_types(optimized(body, {"x": np.array(2049, np.float32)})) == ["Cast", "Cast", "Mul"]


def test_reshapes_merge_unless_a_zero_copies_a_size():
    body = const("s", "int64", [3, 2]) + const("t", "int64", [0, 2, 1]) + const("u", "int64", [6])
    model = optimized(body + "a = Reshape(x, s) y = Reshape(a, t) z = Reshape(a, u)", outputs="y,z")
    assert [node.inputs[0].name for node in model.graph] == ["x", "a", "x"]


def test_known_sizes_fold_and_unknown_ones_do_not():
    body = const("i", "int64", 1) + "s = Shape(x) n = Gather(s, i) y = Mul(n, n)"
    assert op_types(optimized(body)) == ["Identity"]
    assert op_types(optimized(body, dynamic=True)) == ["Shape", "Gather", "Mul"]


def test_sequences_become_tensors():
    body = (
        const("n", "int64", 2)
        + const("i", "int64", -1)
        + "s = SplitToSequence<axis=1>(x, n) y = SequenceAt(s, i)"
    )
    assert op_types(optimized(body)) == ["Split"]


def test_large_results_are_not_folded():
    assert op_types(optimized(const("s", "int64", [100, 100]) + "y = ConstantOfShape(s)")) == [
        "ConstantOfShape"
    ]


def test_equal_nodes_merge_across_scopes_but_not_across_branches():
    branches = "then_branch=t() => (float[2,3] p) { p = Exp(x) }, else_branch=e() => (q) { q = Neg(x) }"
    model = optimized(
        f"a = Exp(x) b = If(c)<{branches}> n = Neg(x) y = Sum(a, b, n)", {**X, "c": np.array(True)}
    )
    assert sorted(op_types(model)) == ["Exp", "Identity", "If", "Neg", "Neg", "Sum"]


def test_a_constant_condition_inlines_its_branch():
    branches = "then_branch=t() => (p) { p = Exp(x) }, else_branch=e() => (q) { q = Neg(x) }"
    assert op_types(optimized(const("c", "bool", 0) + f"y = If(c)<{branches}>")) == ["Neg"]


def test_a_fault_in_an_idle_branch_waits_for_run_time():
    fault = const("d", "int64", [1]) + const("i", "int64", 5) + "p = Gather(d, i)"
    branches = f"then_branch=t() => (int64 p) {{ {fault} }}, else_branch=e() => (int64 q) {{ q = Size(x) }}"
    model = optimized(f"y = If(c)<{branches}>", {**X, "c": np.array(False)})
    with pytest.raises(Exception, match="out of"):
        run(model, {**X, "c": np.array(True)})


def test_draws_and_checks_are_not_merged():
    model = parse(
        "a = RandomUniformLike(x) b = RandomUniformLike(x) c = Neg(x) d = Neg(x) y = Sum(a, b, c, d)", X
    )
    for node in (model.graph[2], model.graph[3]):
        node.name, node.meta["check"], node.metadata_props["line"] = 'size "n" < 3', True, "7"
    graph.optimize(model)
    checks = [(node.name, node.metadata_props["line"]) for node in model.graph if node.op_type == "Neg"]
    assert checks == [('size "n" < 3', "7"), ('size "n" < 3_1', "7")]
    assert op_types(model).count("RandomUniformLike") == 2


def test_state_is_not_folded_and_weights_keep_their_names():
    model = parse(
        "a = Neg(state) b = Neg(w) y = Cast<to=1>(a) z = Add(y, b)",
        {"state": np.array(1), "w": floats(1)},
        "z",
    )
    add_weight(model, "state", np.array(1))
    model.graph.inputs.remove(add_weight(model, "w", floats(2)))
    graph.optimize(model)
    assert set(model.graph.initializers) == {"state", "w"}
    assert run(model, {"state": np.array(5)}) == [floats(-7)]


def test_outputs_keep_their_names_and_order():
    model = optimized("a = Neg(x) b = Neg(x) c = Identity(x) d = Shape(x)", outputs="b,a,c,d")
    assert [value.name for value in model.graph.outputs] == ["b", "a", "c", "d"]
    onnx.checker.check_model(ir.to_proto(model), full_check=True)


NUMBERS = st.lists(st.sampled_from([0, 1, -1, 2, -7, 5, 100, 2**53 + 1, -(2**62)]), min_size=3, max_size=3)
FOLDED = ["Add", "Sub", "Mul", "Div", "Mod", "Mod<fmod=1>", "Max", "Min", "Less", "Equal"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(NUMBERS, NUMBERS.filter(all), st.sampled_from([1, -1, 2, -2]))
def test_folding_agrees_with_the_runtime(a, b, step):
    body = const("a", "int64", a) + const("b", "int64", b) + const("zero", "int64", [0])
    body += const("s", "int64", a[:1]) + const("e", "int64", b[:1]) + const("k", "int64", [step])
    calls = [f"{op}(a, b)" for op in FOLDED] + ["Slice(a, s, e, zero, k)", "Cast<to=3>(a)", "Cast<to=1>(a)"]
    body += " ".join(f"y{i} = {call}" for i, call in enumerate(calls))
    model = optimized(body, outputs=",".join(f"y{i}" for i in range(len(calls))))
    assert set(op_types(model)) <= {"Identity", "Slice"}


@pytest.mark.parametrize(("rows", "left"), [("0, 1", ["Neg"]), ("1, 0", ["Neg", "ScatterND"])])
def test_a_write_of_every_row_in_order_goes(rows, left):
    body = f"i = Constant<value=int64[2,1] {{{rows}}}>() n = Neg(x) y = ScatterND(x, i, n)"
    assert op_types(optimized(body)) == left
