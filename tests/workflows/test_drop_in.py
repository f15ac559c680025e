"""What scripts written for `torch.onnx.export` do with its options and its result."""

import ast
import copy

import onnx
import pytest
import support
import torch
from torch import nn
from torch.onnx import TrainingMode, verification

import exportsafe

X = torch.linspace(-2, 2, 24).reshape(2, 3, 4)


def export(model, args=(X,), f=None, **options):
    return exportsafe.export(model, args, f, **{"verbose": False, "verify": False, **options})


def input_names(path):
    return [value.name for value in onnx.load(path).graph.input]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("count", torch.zeros(4))

    def forward(self, x):
        self.count += 1
        return self.linear(x).view(-1, 2, 2) * self.count.sum()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("make", [lambda: nn.GRU(4, 5, 2, bidirectional=True), Counter])
def test_apply_weights(make, optimize):
    program, new = export(make().eval(), optimize=optimize), make().eval()
    for tensor in new.state_dict().values():
        tensor.uniform_(-1, 1)
    program(X)
    program.apply_weights(copy.deepcopy(new.state_dict()))
    expected = support.leaves(new(X))
    torch.testing.assert_close(list(program(X))[: len(expected)], expected)  # the state follows


def test_weights_that_do_not_fit_change_nothing():
    model = nn.Linear(4, 2)
    program = export(model)
    with pytest.raises(ValueError, match=r"'bias' has shape \[3\], but the graph needs \[2\]"):
        program.apply_weights({"weight": torch.ones(2, 4), "bias": torch.ones(3)})
    with pytest.warns(torch.onnx.errors.OnnxExporterWarning, match="'other' not found"):
        program.apply_weights({"other": torch.ones(1)})
    torch.testing.assert_close(program(X)[0], model(X))


@pytest.mark.parametrize("options", [{"keep_initializers_as_inputs": True}, {"export_params": False}])
def test_weights_as_inputs_keep_their_names(options, tmp_path):
    model = nn.LSTM(4, 5)
    export(model, f=tmp_path / "m.onnx", **options)
    assert set(input_names(tmp_path / "m.onnx")) == {"input", *model.state_dict()}


def test_a_call_takes_the_models_own_arguments():
    def model(a, factor, parts):
        return a * factor - parts["p"] / parts["q"]

    parts = {"p": X + 1, "q": X + 5}
    program, expected = export(model, (X, 3, parts)), (model(X, 3, parts),)
    for call in (program, program.call_reference):
        torch.testing.assert_close(call(parts=dict(reversed(parts.items())), factor=3, a=X), expected)
        torch.testing.assert_close(call(X, *parts.values()), expected)
        torch.testing.assert_close(call(X, 3, *parts.values()), expected)
    torch.testing.assert_close(program.compute_values(["output"], (X, 3, parts)), expected)
    with pytest.raises(ValueError, match="factor was fixed to 3"):
        program(X, 4, parts)


def test_positional_inputs_follow_the_graph_if_the_export_had_keywords():
    program = export(lambda a, b: a - b, (), kwargs={"b": X, "a": X * 3})
    torch.testing.assert_close(program(X, X * 3), program(a=X * 3, b=X))
    torch.testing.assert_close(program(X, X * 3)[0], X * 2)


def test_a_call_returns_the_state_after_the_outputs():
    model = Counter()
    program = export(model)
    torch.testing.assert_close(program(X), (model(X), torch.ones(4)))
    torch.testing.assert_close(program(X, torch.ones(4)), (model(X), torch.full((4,), 2.0)))


def test_save_options(tmp_path):
    program, path = export(Counter()), tmp_path / "m.onnx"
    for include in (True, False):
        program.save(path, include_initializers=include, keep_initializers_as_inputs=True)
        onnx.checker.check_model(path)
        assert sorted(input_names(path)) == ["linear.bias", "linear.weight", "state_in.count", "x"]
        assert ("linear.bias" in [tensor.name for tensor in onnx.load(path).graph.initializer]) == include
    program.save(path, include_initializers=False)
    assert not onnx.load(path).graph.initializer


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", ["textproto", "json", "onnxtxt"])
def test_text_formats(suffix, tmp_path):
    path = tmp_path / f"m.{suffix}"
    for _ in range(2):  # the second replaces a file and its data
        model = nn.Linear(4, 100)
        export(model, f=path, verify=suffix == "json")
    assert "MatMul" in path.read_text()
    torch.testing.assert_close(exportsafe.load(path)(X), model(X))


def test_exported_program_is_captured_on_demand():
    (result,) = verification.verify_onnx_program(export(nn.Linear(4, 2), dynamic_shapes=({0: "n"},)))
    assert result.max_abs_diff < 1e-5
    assert export(lambda x: x if x.sum() > 0 else -x).exported_program is None


def test_an_exported_program_takes_names_for_its_axes():
    given = torch.export.export(nn.Linear(4, 2), (X,), dynamic_shapes=({0: torch.export.Dim("n")},))
    program = export(given, (), dynamic_shapes=({0: "batch"},), dynamo=False)
    assert [str(value.shape[0]) for value in (*program.model.graph.inputs, *program.model.graph.outputs)] == [
        "batch"
    ] * 2
    assert program.exported_program is given


@pytest.mark.skipif(not hasattr(torch.onnx, "ExportableModule"), reason="this torch has none")
def test_exportable_module():
    class Model(torch.onnx.ExportableModule):
        def forward(self, x):
            return x * 2

        def example_arguments(self):
            return (X,), None

        def input_names(self):
            return ["given"]

        def dynamic_shapes(self):
            return ({0: "batch"},)

    (given,) = export(Model(), ()).model.graph.inputs
    assert (given.name, str(given.shape[0])) == ("given", "batch")


def test_an_output_with_an_inputs_name_is_renamed():
    with pytest.warns(UserWarning, match="so the output is 'x_out'"):
        program = export(nn.ReLU(), input_names=["x"], output_names=["x"])
    onnx.checker.check_model(program.model_proto)
    assert program.model.graph.outputs[0].name == "x_out"


def test_nodes_name_their_modules():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Sequential(nn.Tanh())])

        def forward(self, x):
            return self.blocks[0](x)

    (node,) = export(Model()).model.graph
    scopes, classes = (
        ast.literal_eval(node.metadata_props[f"pkg.torch.onnx.{key}"])
        for key in ("name_scopes", "class_hierarchy")
    )
    assert scopes[:-1] == ["", "blocks.0", "blocks.0.0"]
    assert classes[-2:] == ["torch.nn.modules.activation.Tanh", "aten.tanh.default"]
    assert "/blocks.0: torch.nn.modules.container.Sequential/" in node.metadata_props["namespace"]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 8, 3), nn.Linear(2, 5, bias=False)

    def forward(self, x, index):
        y = nn.functional.relu6(self.conv(nn.functional.pad(x, (1, 1, 1, 1), value=0.5)))
        y = nn.functional.interpolate(nn.functional.pixel_shuffle(y, 2), scale_factor=2.0)
        scores = self.head(y.mean((-1, -2))).softmax(-1)
        return y[..., 1:-1], scores[:, index].unsqueeze(-1), torch.cat([scores, scores.clamp(min=0.2)], -1)


@pytest.mark.parametrize("opset", [9, 10])
def test_early_opsets(opset):
    inputs = [(torch.randn(2, 2, 3, 3) * 9, torch.tensor(index)) for index in ([0, 1], [-1, 3])]
    graph = support.round_trip(Network(), inputs, opset_version=opset)
    onnx.checker.check_model(graph.proto, full_check=True)
    assert graph.program.model.opset_imports[""] == opset


def test_what_an_early_opset_lacks_keeps_torchs_own():
    with pytest.warns(
        UserWarning, match="test_drop_in.py.*CumSum cannot be written in opset 9.*has opset 18"
    ):
        support.round_trip(lambda x: x.cumsum(0), [(X,)], opset_version=9)


def test_group_norm_without_positions_in_opset_11():
    graph = support.round_trip(nn.GroupNorm(2, 6), [(X.view(4, 6),)], opset_version=11, atol=1e-4)
    onnx.checker.check_model(graph.proto, full_check=True)


def test_a_type_that_an_opset_lacks_is_refused_with_one_that_has_it():
    def model(x):
        parts = []
        for n in range(x.shape[0]):
            parts.append(x[: n + 1] * 2)
        return torch.cat(parts)

    with pytest.raises(exportsafe.ExportError, match=r"opset 11: it takes no seq\(tensor") as raised:
        export(model, dynamic_shapes=({0: "n"},), opset_version=11)
    assert raised.value.location.source.startswith("for n in")
    cure = int(raised.value.cure.partition("=")[2].split()[0])
    support.round_trip(model, [(X,)], ({0: "n"},), opset_version=cure)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
class TestTorchScript:
    def test_weights_stay_in_the_file_and_listed_axes_are_named(self, tmp_path):
        axes = {"x": [0], "missing": [0]}
        with pytest.warns(UserWarning, match="'missing', which is no input"):
            program = export(
                nn.Linear(4, 100),
                [X],
                tmp_path / "m.onnx",
                dynamo=False,
                input_names=["x"],
                dynamic_axes=axes,
            )
        assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
        assert str(program.model.graph.inputs[0].shape[0]) == "x_dynamic_axes_1"

    def test_weights_can_be_left_out(self, tmp_path):
        options = {"export_params": False, "keep_initializers_as_inputs": True, "dynamo": False}
        export(nn.Conv1d(3, 2, 1), f=tmp_path / "m.onnx", **options)
        assert input_names(tmp_path / "m.onnx") == ["input", "weight", "bias"]
        assert not onnx.load(tmp_path / "m.onnx").graph.initializer

    @pytest.mark.parametrize(
        "options", [{}, {"training": TrainingMode.TRAINING, "do_constant_folding": False}]
    )
    def test_the_mode_is_that_of_the_option(self, options):
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).train(not options)
        program = export(model, dynamo=False, verify=True, **options)
        assert ("Dropout" in [node.op_type for node in program.model.graph]) == bool(options)
        assert model[1].training == (not options)

    def test_a_lost_branch_points_to_the_other_exporter(self):
        with pytest.raises(exportsafe.VerificationError, match="passes with dynamo=True"):
            export(lambda x: x if x.sum() > 1 else -x, (X + 1,), dynamo=False, verify=True)

    def test_keyword_arguments_in_another_order(self):
        class Model(nn.Module):
            def forward(self, a, b):
                return a - b

        program = export(Model(), (), kwargs={"b": X[0], "a": X}, dynamo=False, verify=True)
        assert [(value.name, len(value.shape)) for value in program.model.graph.inputs] == [
            ("a", 3),
            ("b", 2),
        ]

    def test_a_model_from_torch_fx_with_dynamic_axes(self):
        model = torch.fx.symbolic_trace(nn.Sequential(nn.ReLU()))
        support.round_trip(model, [(X,), (X[:1],)], ({0: "n"},), dynamo=False)


@pytest.mark.parametrize("as_one_argument", [False, True])
def test_verify_feeds_another_exporters_file_by_name(as_one_argument):
    b, a, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape) for name in "bay"
    )
    body = onnx.helper.make_graph([onnx.helper.make_node("Sub", ["a", "b"], ["y"])], "g", [b, a], [result])
    file = onnx.helper.make_model(body, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])
    model, args = (lambda a, b: a - b), (X, X * 3)
    if as_one_argument:
        model, args = (lambda batch: batch["a"] - batch["b"]), ({"a": X, "b": X * 3},)
    assert exportsafe.verify(model, file, [args], variations=False)


def test_a_cure_names_the_option_that_passes():
    pattern = exportsafe.Pattern("own-sine", "Sine", "None.", "A wrong one.")
    pattern.rewrites(torch.ops.aten.sin.default)(torch.cos)
    with pytest.raises(exportsafe.VerificationError, match=r"passes with disable=\['own-sine'\]"):
        export(lambda x: x.sin(), verify=True)
