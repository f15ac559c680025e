"""What only a model on a real GPU shows. Collected with `--device cuda`."""

import pytest
import support
import torch
import triton
import triton.language as tl
from torch import nn

import exportsafe


def test_tf32_is_no_false_alarm_and_stays_as_the_user_set_it(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Linear(28, 256)).eval()
    support.round_trip(model, [(torch.randn(4, 32, 32, 32),)], verify=True)
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(10, 4), nn.Embedding(6, 4)

    def forward(self, ids):
        return self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))


def test_variations_out_of_range_leave_the_gpu_usable():
    inputs = [(torch.randint(10, (2, n)),) for n in (6, 3)]
    graph = support.round_trip(Positions().eval(), inputs, ({1: "length"},), verify=True)
    assert graph.program.report.dropped
    assert torch.ones(3, device="cuda").sum().item() == 3


class Recurrent(nn.LSTM):
    def forward(self, x):
        self.flatten_parameters()
        return super().forward(x)[0]


def test_flattened_parameters():
    support.round_trip(
        Recurrent(3, 4).eval(), [(torch.randn(n, 2, 3),) for n in (5, 2)], ({0: "n"},), verify=True
    )


def test_a_rule_in_a_branch_that_the_example_does_not_take():
    def model(x):
        return torch.linalg.pinv(x) if x.sum() > 1e4 else x * 2

    support.round_trip(model, [(torch.randn(3, 3),), (torch.eye(3) * 1e5,)], verify=True)


@triton.jit
def double_kernel(source, destination, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(destination + places, tl.load(source + places, places < count) * 2, places < count)


def double(x):
    y = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), BLOCK=64)
    return y


def test_a_triton_kernel_points_to_a_pattern_that_works():
    x = torch.randn(100)
    with pytest.raises(exportsafe.ExportError, match=r"Pattern\(...\).intercepts\(double\)") as raised:
        support.export(lambda x: double(x) + 1, (x,))
    assert "double_kernel[" in raised.value.location.source
    exportsafe.Pattern("own-double", "A title", "A cause.", "A cure.").intercepts(double)(lambda x: x * 2)
    graph = support.export(lambda x: double(x) + 1, (x,), verify=True)
    support.assert_matches(graph, lambda x: x * 2 + 1, [(x,)])
