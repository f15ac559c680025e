"""Runs on Python 3.8 with torch 1.13.1 too, where the package cannot be imported: hence the loader."""

import ctypes
import importlib.util
import io
import os
import signal
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

spec = importlib.util.spec_from_file_location(
    "standalone_legacy", Path(__file__).resolve().parents[1] / "src/exportsafe/legacy.py"
)
legacy = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(legacy)

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
X = torch.linspace(-2, 3, 8).reshape(2, 4)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Scaled(Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x)
        y = x.tanh()
        y = y * gain  # at: identity
        return y.abs()


scaled = Scaled.apply  # bound before any export


class Flatten(Function):
    @staticmethod
    def forward(ctx, x, shape):
        return x.reshape(shape[0], -1) * 2


def flatten(x):
    return Flatten.apply(x, (x.shape[0], x.shape[1]))  # at: hidden


class Block(nn.Module):
    def __init__(self, gain=0.5):
        super().__init__()
        self.gain, self.linear = gain, nn.Linear(4, 4)

    def forward(self, x, gain=None):
        return x + scaled(self.linear(x), gain or self.gain)


def among_layers(function):
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), Apply(function)), nn.Tanh())


def locate(model, **options):
    return legacy.locate(model, (X,), opset_version=11, **options)


def assert_at(crash, module, marker):
    assert (crash.module, crash.file) == (module, __file__), crash
    assert crash.source.endswith(f"# at: {marker}"), crash
    assert f"{__file__}:{crash.line}" in str(crash)
    assert len(crash.graph) <= 11


def run(path, *inputs):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    feed = {each.name: value.numpy() for each, value in zip(session.get_inputs(), inputs)}  # noqa: B905
    return [torch.from_numpy(output) for output in session.run(None, feed)]


def test_a_model_that_exports_has_no_crash():
    assert locate(nn.Sequential(Block(), Block())) is None


def test_locates_the_first_of_two_identities():
    crash = locate(nn.Sequential(*(Block(1 if i in (3, 6) else 0.5) for i in range(8))))
    assert_at(crash, "3", "identity")
    assert "identity" in crash.cause
    assert "aten::mul" in crash.graph[-1]


def test_locates_one_call_of_a_shared_module_inside_a_nested_function():
    class Outer(Function):
        @staticmethod
        def forward(ctx, x, gain):
            return scaled(x.sin(), gain).cos()

    class Shared(nn.Module):
        def forward(self, x, gain):
            return Outer.apply(x, gain)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared = Shared()

        def forward(self, x):
            for gain in (2, 3, 1, 4):
                x = self.shared(x, gain)
            return x

    crash = locate(Model())
    assert_at(crash, "shared", "identity")
    assert crash.call == 3


def test_locates_inside_a_function_with_several_outputs():
    class Pair(Function):
        @staticmethod
        def forward(ctx, x):
            y = (x + 0).sin()  # at: pair
            return x.cos(), y

    assert_at(locate(among_layers(lambda x: Pair.apply(x)[1])), "1.1", "pair")


def test_locates_a_hidden_value():
    crash = locate(among_layers(flatten))
    assert_at(crash, "1.1", "hidden")
    assert "direct argument" in crash.cause
    assert any("Flatten" in line for line in crash.graph)


def test_locates_an_unsupported_operator():
    def unsupported(x):
        return torch.lgamma(x)  # at: lgamma

    crash = locate(among_layers(unsupported))
    assert_at(crash, "1.1", "lgamma")
    assert "aten::lgamma" in crash.graph[-1]


@pytest.mark.parametrize("fatal", [False, True])
@pytest.mark.parametrize("step", ["_jit_pass_fuse_addmm", "_jit_pass_onnx_peephole"])
def test_locates_an_unknown_bug_that_takes_two_distant_operations(monkeypatch, step, fatal):
    original = getattr(torch._C, step)

    def buggy(graph, *args):
        if {"sin", "cos"} <= {node.kind().split("::")[1].lower() for node in graph.nodes()}:
            if fatal:
                os.abort()
            raise RuntimeError("internal assert failed")
        return original(graph, *args)

    def second(x):
        return x.cos()  # at: second

    monkeypatch.setattr(torch._C, step, buggy)
    model = nn.Sequential(Apply(torch.sin), among_layers(second))
    crash = locate(model, input_names=["x"], output_names=["y"], dynamic_axes={"x": [0], "y": [0]})
    assert_at(crash, "1.1.1", "second")
    assert ("SIGABRT" if fatal else "internal assert") in crash.error
    assert step in crash.cause
    assert "aten::sin" in crash.graph[0]


@pytest.mark.parametrize(
    ("die", "error"),
    [(lambda: ctypes.string_at(0), "SIGSEGV"), (lambda: os._exit(3), "status 3")],  # at: death
)
def test_locates_a_death_while_tracing(die, error):
    crash = locate(among_layers(lambda x: die() if torch.jit.is_tracing() else x))
    assert_at(crash, "1.1", "death")
    assert error in crash.error


def test_locates_a_death_in_a_symbolic():
    class Fatal(Function):
        forward = staticmethod(lambda ctx, x: x.exp())
        symbolic = staticmethod(lambda g, x: os.kill(os.getpid(), signal.SIGKILL))

    crash = locate(among_layers(lambda x: Fatal.apply(x)))  # at: fatal
    assert_at(crash, "1.1", "fatal")
    assert "SIGKILL" in crash.error


def test_locates_without_fork(monkeypatch):
    monkeypatch.delattr(os, "fork")
    assert_at(locate(nn.Sequential(Block(), Block(1))), "1", "identity")


def test_does_not_blame_the_exporter_for_bad_input_or_a_line_for_bad_options():
    crash = locate(nn.Sequential(nn.ReLU(), nn.Linear(5, 5)))
    assert crash.module == "1"
    assert "without the exporter" in crash.cause
    crash = locate(Block(), output_names=["one", "too many"])
    assert (crash.module, crash.file) == (None, None)
    with pytest.raises(TypeError, match="opset"):
        legacy.locate(Block(), (X,), opset=11)


class Spellings(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block(1)

    def forward(self, x):
        other = x.exp()

        class Closure(Function):  # defined during the trace
            @staticmethod
            def forward(ctx, x):
                return (x + other + 0).sin()

        return (
            self.block(x),
            flatten(x),
            Closure.apply(x),
            Inherited.apply(x, 1),
            Listed.apply([x, other]),
            *Several.apply(x, {"other": other})[::2],
            InPlace.apply(x * 2) + 1,
            Table.apply(self.block(x)) + x,
            checkpoint(lambda y: self.block(y) + other, self.block(x), use_reentrant=True),
        )


class Inherited(Scaled):
    @staticmethod
    def forward(ctx, x, gain):
        return Scaled.forward(ctx, x, gain) / 1 - x


class Listed(Function):
    @classmethod
    def forward(cls, ctx, tensors):
        return torch.cat(tensors)


class Several(Function):
    @staticmethod
    def forward(ctx, x, extra):
        return x, None, scaled(x, 1) * extra["other"]


class Table(Function):
    forward = staticmethod(lambda ctx, x: torch.tensor([1.0, 2.0, 3.0, 4.0]))


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(1).add_(3)


def test_export_avoids_every_spelling_and_restores_the_classes(tmp_path):
    model, path = Spellings(), tmp_path / "model.onnx"
    owners = [Function, Scaled, Listed, Inherited, nn.Module]
    before = [dict(vars(owner)) for owner in owners]
    legacy.export(model, (X,), path, opset_version=11, dynamic_axes={"x": {0: "batch"}})
    assert [dict(vars(owner)) for owner in owners] == before
    assert os.listdir(tmp_path) == ["model.onnx"]
    other = torch.linspace(1, -1, 20).reshape(5, 4)
    torch.testing.assert_close(run(path, other), list(model(other)))


class Symbolic(Function):
    @staticmethod
    def forward(ctx, x, shape):
        return (x.reshape(shape[0], -1) * 1).clamp(min=0), x.lgamma() * 0 - x

    @staticmethod
    def symbolic(g, x, shape):
        return g.op("Relu", x), g.op("Neg", x)


def test_export_keeps_a_symbolic_and_refuses_to_freeze_what_it_cannot_see(tmp_path):
    model = Apply(lambda x: Symbolic.apply(x.abs() + 1, (x.shape[0],)))  # at: symbolic
    legacy.export(model, (X,), tmp_path / "m.onnx", opset_version=11)
    assert {"Relu", "Neg"} <= {node.op_type for node in onnx.load(str(tmp_path / "m.onnx")).graph.node}
    with pytest.raises(legacy.ExportError, match="cannot see") as caught:
        legacy.export(model, (X,), tmp_path / "m.onnx", opset_version=11, dynamic_axes={"x": [0]})
    assert caught.value.crash.source.endswith("# at: symbolic")


def test_a_custom_operator_is_kept_and_reported_as_unchecked():
    class Custom(Function):
        forward = staticmethod(lambda ctx, x: (x * 1).exp())
        symbolic = staticmethod(lambda g, x: g.op("my.domain::Exp", x).setType(x.type()))

    file = io.BytesIO()
    with pytest.warns(UserWarning, match="not checked"):
        legacy.export(Apply(Custom.apply), X, file, opset_version=11)
    assert [node.domain for node in onnx.load_from_string(file.getvalue()).graph.node] == ["my.domain"]


class WrongSymbolic(Function):
    forward = staticmethod(lambda ctx, x: x.sin())
    symbolic = staticmethod(lambda g, x: g.op("Cos", x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (WrongSymbolic.apply, "on the example:"),
        (lambda x: x * float(x[0, 0]), "reverse order"),
        (lambda x: x if x.sum() > 0 else -x, r"check_inputs\[0\]"),
        (torch.lgamma, "in the top module"),
    ],
)
def test_a_failed_export_keeps_the_earlier_file(tmp_path, function, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(legacy.ExportError, match=message):
        legacy.export(Apply(function), (X,), path, opset_version=11, check_inputs=[(-X,)])
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model.onnx"], b"earlier")


def test_verify_false_skips_the_check(tmp_path):
    legacy.export(Apply(WrongSymbolic.apply), (X,), tmp_path / "m.onnx", verify=False, opset_version=11)
    torch.testing.assert_close(run(tmp_path / "m.onnx", X)[0], X.cos())


def test_keywords_containers_and_python_values(tmp_path):
    class Model(nn.Module):
        def forward(self, unused, batch, gain=2.0, *, bias, flag=False):
            return {"sum": batch["a"] * gain - batch["b"] + (bias if flag else 0), "rows": bias.shape[0]}

    path, kwargs = tmp_path / "m.onnx", {"flag": True, "bias": X * 3}
    legacy.export(Model(), (X, {"a": X, "b": X + 1}), path, kwargs=kwargs, opset_version=11)
    assert [each.name for each in onnx.load(str(path)).graph.input] == ["batch_0", "batch_1", "bias"]
    torch.testing.assert_close(run(path, X, -X, X)[0], X * 4)


def test_export_leaves_the_model_inputs_and_random_state_alone(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen, self.seen = nn.Dropout().eval(), []
            self.register_buffer("steps", torch.zeros(1))

        def forward(self, x):
            self.steps += 1
            self.seen.append(x)
            self.cache = x
            return x.add_(self.steps), torch.rand_like(x)

    model, x, state = Model(), X.clone(), torch.get_rng_state()
    with pytest.warns(UserWarning, match=r"outputs \[1\] are random"):
        legacy.export(model, (x,), tmp_path / "m.onnx", opset_version=11)
    assert (model.training, model.frozen.training) == (True, False)
    assert (model.steps.item(), model.seen, hasattr(model, "cache")) == (0, [], False)
    assert torch.equal(x, X)
    assert torch.equal(torch.get_rng_state(), state)


def test_export_notices_a_frozen_size_on_a_dynamic_axis(tmp_path):
    model = Apply(lambda x: x / len(x))
    legacy.export(model, (X,), tmp_path / "m.onnx", opset_version=11)
    with pytest.raises(legacy.MismatchError, match="freeze a size"):
        legacy.export(model, (X,), tmp_path / "m.onnx", opset_version=11, dynamic_axes={"x": [0]})
