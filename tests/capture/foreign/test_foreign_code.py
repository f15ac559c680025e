"""Autograd Functions, gradients inside forward, torch.func and TorchScript."""

import io
import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import export, round_trip
from torch import nn

from exportsafe import ExportError

ROWS = ({0: "rows"},)
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


def batches(*sizes):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(n, 4, generator=generator) + (-2) ** n / n,) for n in sizes]


def opaque(function, x):
    return torch.from_numpy(np.vectorize(function, otypes="f")(x.numpy()))


class Largest(torch.autograd.Function):
    """Opaque, with the attributes of older opsets."""

    @staticmethod
    def forward(ctx, x, count, slope):
        values, indices = opaque(lambda v: max(v, v * slope), x).topk(count)
        return values[None] * 2, indices

    @staticmethod
    def symbolic(g, x, count, slope):
        assert x.type().scalarType() == "Float" and x.type().varyingSizes() == [None, 4]
        values, indices = g.op("TopK", g.op("LeakyRelu", x, alpha_f=slope), k_i=count, outputs=2)
        doubled = g.op("Mul", values, g.op("Constant", value_t=torch.tensor(2.0)))
        return g.op("Unsqueeze", doubled, axes_i=[0]), indices


class Stub(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rows):
        return torch.rand(7, 7) if torch.onnx.is_in_onnx_export() else x.cumsum(0) * rows

    @staticmethod
    def symbolic(g, x, rows):
        return g.op("Mul", g.op("CumSum", x, torch.tensor(0)), g.op("Cast", rows, to_i=1))


class Contributed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return opaque(lambda v: v * (1 + math.erf(v / math.sqrt(2))) / 2, x)

    @staticmethod
    def symbolic(g, x):
        return g.op("com.microsoft::Gelu", x)


class Traceable(torch.autograd.Function):
    @staticmethod
    def forward(x, scale=3):
        return x.round() * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos(), None

    @staticmethod
    def symbolic(g, x, scale):
        return g.op("unknown::Round", x)


def test_symbolic_is_used_only_where_forward_cannot_be():
    def run(x):
        y = Contributed.apply(x)
        return (
            Largest.apply(x, 2, 0.1),
            Stub.apply(x, x.shape[0]).mean(0),
            y.view(len(y), -1),
            Traceable.apply(x),
        )

    graph = round_trip(run, batches(3, 5, 1), ROWS)
    assert {"TopK", "CumSum", "Gelu"} <= set(graph.operators) and "autograd-symbolic" in graph.applied


def test_a_forward_that_ignores_its_input_is_a_stub():
    helper = pytest.importorskip("torch.onnx.symbolic_helper")

    class Placeholder(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, axis):
            return torch.rand_like(x)

        @staticmethod
        @helper.parse_args("v", "i")
        def symbolic(g, x, axis):
            return g.op("Softmax", x, axis_i=axis).setType(x.type())

    graph = export(lambda x: Placeholder.apply(x, 0), batches(2)[0], ROWS)
    (x,) = batches(3)[0]
    np.testing.assert_allclose(graph(x)[0], x.softmax(0), atol=1e-6)


def test_a_broken_symbolic_is_named():
    class Broken(Contributed):
        @staticmethod
        def symbolic(g, x):
            return g.op("NoSuchOperator", x)

    with pytest.raises(ExportError, match="NoSuchOperator is no ONNX operator") as raised:
        export(lambda x: Broken.apply(x), batches(2)[0])
    assert "NoSuchOperator" in raised.value.location.source


class Forces(nn.Module):
    def __init__(self, energy):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 5), nn.SiLU(), nn.LayerNorm(5), nn.Linear(5, 4), nn.Softplus())
        self.energy = energy
        self.eval()

    @torch.enable_grad()
    def forward(self, x):
        x = x.detach().requires_grad_()
        return self.energy(self, x)


def slope(y, x, **options):
    return torch.autograd.grad(y.sum(), x, **options)[0]


def gradients(model, x):
    pairs = (x[:, None] - x[None]).pow(2).sum(-1).add(1).sqrt()
    first = slope(x.sin() * x.mean(0), x, create_graph=True)
    F.pad(x[:, 1:], (1, 0)).softmax(1).max(1).values.sum().backward()
    energies = model.net(x), pairs, x.T.contiguous().T ** 3 + x, Traceable.apply(x * 2), first
    return [slope(energy, x) for energy in energies], x.grad


def branches(model, x):
    energy, total = x.tanh() if x.sum() > 0 else x**3, x * 2
    if x[0, 0] > 0:
        total += x.sin()
    (energy + total).sum().backward()
    return x.grad


def test_gradients_inside_forward():
    round_trip(Forces(gradients), batches(3, 4, 1), ROWS)


def test_gradients_through_branches():
    rows = [1.0, 2.0], [1.0, -2.0], [-1.0, 2.0], [-1.0, -2.0]
    round_trip(Forces(branches), [(torch.tensor([row]),) for row in rows])


def test_backward_leaves_the_weights_alone():
    def run(model, x):
        model.net(x).sum().backward()
        return x.grad

    model = Forces(run)
    export(model, batches(2)[0])
    assert all(weight.grad is None for weight in model.parameters())


def through_a_loop(model, x):
    total = x.sum(0)
    for row in x:
        total = total * row
    return slope(total + x.sum(0), x)


def test_gradients_that_would_be_partial_are_refused():
    with pytest.raises(ExportError, match="autograd follows"):
        export(Forces(through_a_loop), batches(3)[0], ROWS)


def test_function_transforms():
    def scaled(row, table):
        return row * int(table.shape[0]), {"sum": (table @ row).sum()}

    def run(model, x):
        x = x.detach()
        weights = {"weight": x.T @ x, "bias": x[0]}
        return (
            torch.vmap(torch.dot)(x, x + 1),
            torch.vmap(torch.vmap(torch.mul, (0, None)), (None, 0), 1)(x[0], x[:, 0]),
            torch.vmap(scaled, in_dims=(0, None), out_dims=(1, 0))(x, x),
            torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
            torch.func.jacrev(model.net[:2])(x[0]),
            torch.func.functional_call(nn_linear, weights, x),
        )

    nn_linear = nn.Linear(4, 4)
    weight = nn_linear.weight
    round_trip(Forces(run), batches(3, 5, 1), ROWS)
    assert nn_linear.weight is weight


class Pair(NamedTuple):
    low: torch.Tensor
    count: int


def control_flow(x: torch.Tensor, scale: float = 2.0, bias: torch.Tensor | None = None):
    assert x.dim() == 2 and x.size(0) < 9, "too many rows"
    if bias is not None:
        x = x + bias
    rows: list[torch.Tensor] = []
    state = torch.zeros(x.size(1), dtype=x.dtype, device=x.device)
    for i in range(x.size(0) - 1, -1, -1):
        state = state * 0.5 + x[i]
        rows.append(state)
    y, steps = torch.stack(rows), 0
    while bool(y.abs().max() > 1):
        y, steps = y / scale, steps + 1
        if steps >= 3:
            break
    if x.sum() > 0:
        return Pair(y[: (len(y) + 1) // 2].float() / math.sqrt(x.shape[0]), steps)
    a, b = y.chunk(2, dim=1)
    a[0] = float(x.numel())
    return Pair(torch.cat([a, b.to(torch.int32).float()], 1) * torch.tensor([max(steps, 2)]), -steps)


@needs_torchscript
def test_a_scripted_function_keeps_its_branches_and_loops():
    scripted = torch.jit.script(control_flow)
    graph = round_trip(lambda x: (scripted(x), scripted(x, 3, bias=x[0]).low), batches(3, 4, 1, 2), ROWS)
    assert {"If", "Loop"} <= set(graph.operators)
    with pytest.raises(Exception, match="too many rows"):
        graph(torch.ones(9, 4))


def running_maximum(x: torch.Tensor):
    best: torch.Tensor | None = None
    for row in x.unbind(0):
        best = row if best is None else torch.maximum(best, row)
    assert best is not None
    return best


@needs_torchscript
def test_a_scripted_loop_that_starts_with_none():
    round_trip(torch.jit.script(running_maximum), batches(3, 5, 1), ROWS)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout())
        self.lstm, self.norm = nn.LSTM(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        y = F.interpolate(self.layers(x.t().unsqueeze(0)), scale_factor=2.0).permute(2, 0, 1)
        y = self.norm(self.lstm(y)[0]).view(x.size(0), -1)
        return {"y": F.pad(y, [1, 0]).masked_fill(x[:, :1] > 0, 0.5), "steps": torch.arange(x.size(0))}


@needs_torchscript
@pytest.mark.parametrize("how", ["script", "trace", "freeze"])
def test_a_compiled_model_from_a_file(how):
    torch.manual_seed(0)
    model, file = Network().eval(), io.BytesIO()
    compiled = (
        torch.jit.trace(model, batches(3)[0], strict=False) if how == "trace" else torch.jit.script(model)
    )
    torch.jit.save(torch.jit.freeze(compiled) if how == "freeze" else compiled, file)
    file.seek(0)
    assert "scripted-code" in round_trip(torch.jit.load(file), batches(3, 5, 1), ROWS).applied


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x + self.total


@needs_torchscript
@pytest.mark.parametrize(
    ("model", "line"), [(Counter, "self.calls += 1"), (Total, "self.total.add_(x.sum(0))")]
)
def test_state_in_a_scripted_module_is_refused_at_its_line(model, line):
    with pytest.raises(ExportError, match="the attribute") as raised:
        export(torch.jit.script(model()), batches(2)[0])
    assert raised.value.location.source == line


def test_forward_mode_derivative():
    round_trip(lambda x: torch.func.jvp(torch.sin, (x,), (x * 2,))[1], [(torch.randn(3),), (torch.rand(3),)])
