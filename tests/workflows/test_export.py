"""`export` takes what `torch.onnx.export` takes."""

import io

import onnx
import pytest
import support
import torch
from torch import nn
from torch.export import Dim

import exportsafe
from exportsafe.patterns import catalogue


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 40)

    def forward(self, x, y, scale=2):
        return self.linear(x + y) * scale, x.sum()


class Sliced(nn.Module):
    def forward(self, x, stop):
        return x[:stop]


def pair(rows=2):
    return torch.rand(rows, 3), torch.rand(rows, 3)


def export(model, args, f=None, **options):
    return exportsafe.export(model, args, f, **{"verbose": False, "verify": False, **options})


def shapes(values):
    return {value.name: [getattr(size, "value", size) for size in value.shape] for value in values}


def test_returns_a_verified_program_and_is_quiet(tmp_path, capfd):
    model, args = Pair(), pair()
    program = exportsafe.export(model, args, tmp_path / "model.onnx", verbose=False)
    assert isinstance(program, torch.onnx.ONNXProgram)
    assert program.report.variations > 0
    assert capfd.readouterr() == ("", "")
    torch.testing.assert_close(program(*args), model(*args))
    assert {"linear.weight", "linear.bias"} <= set(program.model.graph.initializers)


def test_says_what_it_applied_and_where(capsys):
    program = exportsafe.export(Sliced(), (torch.rand(5), torch.tensor(2)), verify=False)
    (entry,) = program.applied
    assert (entry.pattern, entry.location.source) == ("dynamic-slice", "return x[:stop]")
    assert f"dynamic-slice at {entry.location}" in capsys.readouterr().out


def test_a_pattern_can_be_switched_off():
    with pytest.raises(exportsafe.ExportError, match="switched off"):
        export(Sliced(), (torch.rand(5), torch.tensor(2)), disable=["dynamic-slice"])
    assert "matrix-trace" not in support.export(torch.trace, (torch.eye(2),), disable="matrix-trace").applied


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": ({0: "n"}, {0: "n"})},
        {"dynamic_shapes": {"x": {0: Dim("n")}, "y": [Dim("n"), None]}},
        {"dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}},
        {"dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}, "dynamo": False, "opset_version": 13},
    ],
)
def test_ways_to_declare_a_dynamic_size(options):
    model = Pair().eval()
    program = export(model, pair(), output_names=["out", "total"], verify=True, **options)
    assert shapes(program.model.graph.inputs) == {"x": ["n", 3], "y": ["n", 3]}
    assert [value.name for value in program.model.graph.outputs] == ["out", "total"]
    support.assert_matches(support.Graph(program), model, [pair(5), pair(1)])


def test_declared_range_and_relation_are_checked():
    def model(x, y):
        return (x.sum() + y.sum()) * (1 if len(x) > 2 else -1)

    n = Dim("n", min=3, max=9)
    graph = support.round_trip(
        model,
        [(torch.rand(k), torch.rand(2 * k + 1)) for k in (4, 3, 9)],
        ({0: n}, {0: 2 * n + 1}),
        verify=True,
    )
    assert "If" not in graph.operators
    with pytest.raises(Exception, match="below the minimum"):
        graph(torch.rand(2), torch.rand(5))
    with pytest.raises(Exception, match="must agree"):
        graph(torch.rand(3), torch.rand(9))


def test_line_that_fixes_a_dimension_is_named():
    def model(x):
        return x * len(bytes(x.shape[0]))

    with pytest.raises(exportsafe.ExportError, match="fixes axis 0 of input 'x'") as raised:
        export(model, (torch.rand(3),), dynamic_shapes=({0: "n"},))
    assert "bytes" in raised.value.location.source
    with pytest.warns(UserWarning, match="static in the graph"):
        program = export(model, (torch.rand(3),), dynamic_shapes=({0: Dim.AUTO},))
    assert shapes(program.model.graph.inputs) == {"x": [3]}


def test_keyword_arguments_and_dynamic_numbers():
    model, (x, y) = Pair(), pair()
    program = export(
        model, (x,), kwargs={"y": y, "scale": 3}, dynamic_shapes=(None, None, Dim.DYNAMIC), verify=True
    )
    assert [value.name for value in program.model.graph.inputs] == ["x", "y", "scale"]
    torch.testing.assert_close(program(x, y, torch.tensor(5)), model(x, y, 5))
    assert len(export(model, (x, {"y": y})).model.graph.inputs) == 2


def test_dict_keys_name_inputs_and_outputs():
    def model(heads):
        return {"p3/sum": heads["p3/boxes"] + heads["deep"]["Class"], "p3/boxes": heads["p3/boxes"]}

    graph = export(
        model, ({"p3/boxes": torch.rand(2), "deep": {"Class": torch.rand(2)}},), verify=True
    ).model.graph
    assert [value.name for value in graph.inputs] == ["p3/boxes", "deep.Class"]
    assert [value.name for value in graph.outputs] == ["p3/sum", "p3/boxes_out"]


@pytest.mark.parametrize("opset", [14, 18, 21, 23])
def test_opset_version(opset):
    graph = support.round_trip(
        nn.Sequential(nn.GELU(), nn.GroupNorm(2, 4)), [(torch.randn(2, 4, 3),)], opset_version=opset
    )
    assert graph.program.model.opset_imports[""] == opset


def test_exported_program_as_the_model():
    model, n = Pair(), Dim("n")
    exported = torch.export.export(model, pair(), dynamic_shapes=({0: n}, {0: n}))
    support.assert_matches(support.Graph(export(exported, (), verify=True)), model, [pair(5)])


def test_where_the_weights_go(tmp_path):
    model = nn.Linear(300, 300)
    args, buffer = (torch.rand(1, 300),), io.BytesIO()
    export(model, args, tmp_path / "outside.onnx")
    export(model, args, str(tmp_path / "inside.onnx"), external_data=False)
    export(model, args, tmp_path / "bare.onnx", export_params=False, verify=True)
    export(model, args, buffer)
    assert {file.name for file in tmp_path.iterdir()} == {
        "outside.onnx",
        "outside.onnx.data",
        "inside.onnx",
        "bare.onnx",
    }
    assert buffer.getvalue() == (tmp_path / "inside.onnx").read_bytes()
    assert not onnx.load(tmp_path / "bare.onnx").graph.initializer


def test_wrong_graph_raises_and_keeps_the_earlier_file(tmp_path):
    from onnxscript import opset18

    file = tmp_path / "model.onnx"
    file.write_bytes(b"earlier")
    with pytest.raises(exportsafe.VerificationError) as raised:
        export(
            nn.Tanh(),
            (torch.rand(3),),
            file,
            verify=True,
            custom_translation_table={torch.ops.aten.tanh.default: opset18.Cos},
        )
    assert not raised.value.report
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("model.onnx", b"earlier")]


def test_without_onnx_runtime_the_file_is_unverified(monkeypatch):
    monkeypatch.setattr("exportsafe.runtime.session.available", lambda: False)
    with pytest.warns(UserWarning, match=r"unverified.*exportsafe\[cpu\]"):
        assert export(Pair(), pair(), verify=True).report is None


def test_own_pattern_is_applied_and_verified():
    @torch.library.custom_op("own::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    pattern, factor = exportsafe.Pattern("own-halve", "Halving", "It is opaque.", "It is a product."), [0.5]
    pattern.rewrites("own::halve")(lambda x: x * factor[0])
    assert support.round_trip(halve, [(torch.rand(3),)]).applied == {"own-halve"}
    factor[0] = 0.4
    with pytest.raises(exportsafe.VerificationError):
        support.export(halve, (torch.rand(3),), verify=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (torch.rand(2, 3),)}, "missing a required argument: 'y'"),
        ({"args": list(pair())}, "must be a tuple"),
        ({"dynamic_shapes": ({0: "n"},)}, "1 entries for 2 arguments"),
        ({"dynamic_shapes": {"z": None}}, "names 'z'"),
        ({"dynamic_shapes": ({5: "n"}, None)}, "none of its axes"),
        ({"dynamic_axes": {"z": [0]}}, "names 'z'"),
        ({"input_names": ["a", "a"]}, "both be named 'a'"),
        ({"opset_version": 3}, "opset_version must be"),
        ({"disable": ["no-such"]}, "no pattern 'no-such'"),
        ({"target": "tpu"}, "target must be"),
        ({"verbos": True}, "unexpected keyword argument 'verbos'"),
        ({"f": 3}, "f must be"),
        ({"model": "model.pt"}, "model must be"),
        (
            {"model": lambda d: d["a.b"], "args": ({"a.b": torch.rand(1), "a": {"b": torch.rand(1)}},)},
            "both be named 'a.b'",
        ),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        export(**{"model": Pair(), "args": pair(), **options})


def test_a_shortcut_for_eager_alone_raises_no_false_alarm():
    def model(x, mask):
        if not torch.compiler.is_exporting() and mask.all():
            return x.clone()  # which lets a mask of any size through
        return x * mask[torch.arange(x.shape[0])]

    inputs = [(torch.rand(n), torch.ones(n, dtype=torch.bool)) for n in (3, 5)]
    assert support.round_trip(model, inputs, ({0: "n"}, {0: "m"}), verify=True).program.report.variations


def test_an_empty_result_may_have_eagers_default_dtype():
    def model(x):
        return torch.tensor([i for i in range(len(x)) if x[i] > 0])

    report = support.export(model, (torch.tensor([1.0, -1.0, 2.0]),), verify=True).program.report
    assert any("is empty as it should be" in note for note in report.notes)


def test_a_pattern_needs_no_recipe():
    pattern = exportsafe.Pattern("own-negation", title="Negation", cause="None.", cure="A product.")
    pattern.rewrites(torch.ops.aten.neg.default)(lambda x: x * -1)
    assert not list(exportsafe.diagnose(support.as_module(torch.neg), (torch.ones(2),)))
    assert "own-negation" in catalogue.catalogue().keys() - catalogue.documented().keys()
