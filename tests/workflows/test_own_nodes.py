"""Nodes that the model's own code asks for: they reach the file, and the rest of it is verified."""

import json

import onnx
import onnxscript
import pytest
import support
import torch
from onnxscript import opset18
from torch import nn
from torch.onnx import ops

import exportsafe

pytestmark = pytest.mark.filterwarnings("ignore:output .* was not verified")
X = torch.linspace(-2, 2, 12).reshape(3, 4)
ROWS = ({0: "rows"},)
PLUGINS = onnxscript.values.Opset("TRT", 2)
WRONG_TANH = {torch.ops.aten.tanh.default: opset18.Cos}


def export(model, args=(X,), **options):
    return exportsafe.export(model, args, verbose=False, **options)


def node(name, x, **attributes):
    return ops.symbolic(name, (x,), attributes, dtype=x.dtype, shape=x.shape, version=1)


def versions(program):
    return dict(program.model.opset_imports)


def test_a_node_keeps_its_attributes_inputs_and_version():
    attributes = {"i": 1, "f": 0.5, "s": "a", "b": True, "is": [1, 2], "fs": [0.5, 1], "ss": ["a", "b"]}
    attributes |= {"version": "1", "op": 2}

    def model(x):
        return ops.symbolic_multi_out(
            "my::Plugin",
            (x, None, x.sum(), None),
            attributes,
            dtypes=(torch.float16, onnx.TensorProto.INT32),
            shapes=((x.shape[0], 2), ()),
            version=3,
            metadata_props={"owner": "me"},
        )

    program = export(model, dynamic_shapes=ROWS)
    (plugin,) = (n for n in program.model.graph if n.domain == "my")
    found = {name: item.value for name, item in plugin.attributes.items()}
    assert {k: list(v) if isinstance(v, tuple) else v for k, v in found.items()} == attributes
    assert [value is None for value in plugin.inputs] == [False, True, False]
    assert plugin.metadata_props["owner"] == "me"
    assert [(str(v.dtype), str(v.shape)) for v in plugin.outputs] == [
        ("FLOAT16", "[rows,2]"),
        ("INT32", "[]"),
    ]
    assert versions(program)["my"] == 3
    assert "No output could be compared" in str(program.report)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("TRT::Plugin", "cannot run"), ("Plugin", "cannot run"), ("com.microsoft::Gelu", "placeholder")],
)
def test_only_the_outputs_that_depend_on_it_are_unverified(name, reason, tmp_path):
    def model(x):
        y = node(name, x)
        assert y.max() < 100
        return y + 1, x.tanh().sum()

    with pytest.warns(UserWarning, match=f"'output_0' was not verified: it depends on {name} at .*{reason}"):
        report = export(model, f=tmp_path / "m.onnx", dynamic_shapes=ROWS).report
    assert report and report.variations and report.unverified == ["output_0"]
    assert [row["error"] is None for row in json.loads(report.to_json())["outputs"]] == [True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    with pytest.raises(exportsafe.VerificationError, match="'output_1' differs"):
        export(model, custom_translation_table=WRONG_TANH, optimize=False)


def test_a_dtype_that_onnx_runtime_rejects_for_a_custom_node_is_said():
    program = export(lambda x: (node("com.microsoft::Gelu", x), x + 1), (X.long(),))
    assert program.report.unverified == ["output_0"] and "tensor(int64)" in program.warnings[0]


def test_a_node_on_constants_is_not_folded_into_zeros():
    weight = torch.tensor([-1.0, 2.0])
    program = export(lambda x: x.sum() + node("Abs", weight) + node("Neg", torch.ones(2)))
    assert program(X)[0].tolist() == pytest.approx([0, 1], abs=1e-5)


def test_an_eager_branch_is_the_reference():
    def model(x):
        return node("Celu", x, alpha=2.0) if torch.onnx.is_in_onnx_export() else nn.functional.celu(x, 2.0)

    graph = support.round_trip(model, [(X,), (-X * 3,)], verify=True)
    assert graph.operators == ["Celu"]
    assert graph.program.report.variations and not graph.program.warnings


def test_inside_branches_loops_and_state():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(4))

        def forward(self, x):
            before, made, plain, carried = self.last + 1, x, x, x
            for _ in range(x.shape[0]):
                if x.sum() > 0:
                    carried, made, plain = made, node("my::Plugin", made), plain.tanh()
                else:
                    plain = plain / 2
            self.last = made.sum(0)
            return before, carried, plain

    program = export(Model(), (X + 1,), dynamic_shapes=ROWS)
    assert program.report.unverified == ["output_0", "output_1"] and program.report.variations
    with pytest.raises(exportsafe.VerificationError, match="'output_2' differs"):
        export(Model(), (X + 1,), dynamic_shapes=ROWS, custom_translation_table=WRONG_TANH, optimize=False)


def test_zeros_that_eager_rejects_leave_the_file_unverified():
    def model(x):
        y = node("Exp", x)
        assert y.min() > 0
        return y, x + 1

    assert export(model).report.unverified == ["output_0", "output_1"]


def test_a_node_that_fails_on_the_example_is_an_error():
    with pytest.raises(exportsafe.VerificationError, match="your own symbolic"):
        export(lambda x: ops.symbolic("Gather", (x, x.long() + 9), dtype=x.dtype, shape=(3, 4, 4)))


def test_an_invalid_standard_node_is_refused_at_its_line():
    with pytest.raises(exportsafe.ExportError, match="Unrecognized attribute: beta") as raised:
        export(lambda x: ops.symbolic("Celu", (x,), {"beta": 1.0}, dtype=x.dtype, shape=x.shape))
    assert "beta" in raised.value.location.source


def test_a_later_operator_raises_the_default_opset():
    def model(x):
        return ops.symbolic("RMSNormalization", (x, x[0]), dtype=x.dtype, shape=x.shape, version=23)

    program = export(model, verify=False)
    assert versions(program)[""] == 23 and "RMSNormalization" in support.Graph(program).operators
    earlier = export(model, verify=False, opset_version=18)
    torch.testing.assert_close(earlier(X)[0], nn.functional.rms_norm(X, (4,), X[0], 1e-5))


class Plugin(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.zeros(x.shape)

    @staticmethod
    def symbolic(g, x):
        return g.op("TRT::Plugin", x, version_s="1").setType(x.type())


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_plugin_from_an_autograd_function(dynamo):
    model = support.as_module(lambda x: (Plugin.apply(x), x * 2))
    program = export(model, dynamo=dynamo, output_names=["a", "b"], custom_opsets={"TRT": 2})
    (plugin,) = (n for n in program.model.graph if n.domain == "TRT")
    assert plugin.attributes["version"].value == "1" and versions(program)["TRT"] == 2
    assert program.report.unverified == ["a"] and program.report.variations


@onnxscript.script(onnxscript.values.Opset("local", 1), default_opset=opset18)
def plugin_function(x: onnxscript.FLOAT) -> onnxscript.FLOAT:
    return PLUGINS.Plugin(x)


def test_a_plugin_from_a_translation():
    program = export(
        lambda x: (x.tanh(), x * 2), custom_translation_table={torch.ops.aten.tanh.default: plugin_function}
    )
    assert program.report.unverified == ["output_0"] and versions(program)["TRT"] == 2


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ((), {"is_causal": True}),
        ((), {"softcap": 2.0, "scale": 0.3}),
        ((draw(3, 7), draw(2, 2, 2, 8), draw(2, 2, 2, 8) + 1), {}),
        ((None, draw(2, 2, 2, 8), draw(2, 2, 2, 8) + 1), {"is_causal": True}),
        ((draw(3, 5) > 0.5,), {}),
    ],
)
def test_attention(more, options):
    args = (draw(2, 4, 3, 8), draw(2, 2, 5, 8), draw(2, 2, 5, 8).flip(2), *more)
    graph = support.round_trip(lambda *args: ops.attention(*args, **options), [args], opset_version=23)
    assert "Attention" in graph.operators


@pytest.mark.parametrize("opset", [18, 23])
def test_attention_and_rotary_embedding_on_flat_heads(opset):
    cos, sin = draw(9, 2).cos(), draw(9, 2).sin()

    def model(x, positions):
        q = ops.rotary_embedding(
            x, cos, sin, positions, num_heads=2, rotary_embedding_dim=4, interleaved=True
        )
        return ops.attention(q, x, x, q_num_heads=2, kv_num_heads=2)[0]

    inputs = [(torch.randn(2, n, 16), torch.randint(9, (2, n))) for n in (3, 5)]
    graph = support.round_trip(model, inputs, ({1: "n"}, {1: "n"}), opset_version=opset)
    assert ({"Attention", "RotaryEmbedding"} <= set(graph.operators)) == (opset == 23)
