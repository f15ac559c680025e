import pytest
import support
import torch

import exportsafe


def ends(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


def grouped(a, b, offsets=None):
    return torch._grouped_mm(a, b, offs=offsets)


class Experts(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 16, 8).to(dtype))

    def forward(self, tokens, offsets):
        return grouped(tokens.to(self.weight.dtype), self.weight.transpose(-2, -1), offsets).float()


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(torch.float32, 1e-4), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)]
)
def test_experts_take_any_share_of_the_tokens(dtype, rtol):
    shares = [(2, 3, 7, 9), (0, 0, 5, 5), (1, 1, 1, 1), (0, 0, 0, 0)]
    inputs = [(torch.randn(share[-1], 8), ends(*share)) for share in shares]
    inputs.append((torch.randn(4, 8), ends(1, 2, 6, 9)))
    graph = support.round_trip(Experts(dtype).eval(), inputs, ({0: "tokens"}, None), rtol=rtol)
    assert graph.operators.count("Gemm") == 4
    assert not {"Loop", "Transpose"} & set(graph.operators)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_pair_of_ranks(dynamic):
    def model(rows, columns, matrices, offsets):
        return (
            grouped(rows, matrices, offsets),
            grouped(matrices.mT, rows.mT, offsets),
            grouped(rows.mT, columns, offsets),
            grouped(matrices, matrices.mT),
        )

    shares = [(3, 3, 5), (0, 5, 5), *[(2,), (0, 1, 1, 4, 9)] * dynamic]
    inputs = [
        (torch.randn(share[-1], 4), torch.randn(share[-1], 8), torch.randn(len(share), 4, 8), ends(*share))
        for share in shares
    ]
    support.round_trip(model, inputs, ({0: "n"}, {0: "n"}, {0: "groups"}, {0: "groups"}) if dynamic else None)


def test_an_unused_expert_and_unused_rows_leave_no_trace():
    tokens, weights = torch.randn(5, 4), torch.randn(3, 4, 4)
    weights[1], tokens[4] = torch.nan, torch.nan
    graph = support.export(grouped, (tokens, weights, ends(1, 2, 5)))
    expected = torch.cat([tokens[:2] @ weights[0], tokens[2:4] @ weights[2], torch.zeros(1, 4)])
    torch.testing.assert_close(torch.from_numpy(graph(tokens, weights, ends(2, 2, 4))[0]), expected)
    with pytest.raises(Exception, match="offsets must rise"):
        graph(tokens, weights, ends(3, 2, 5))


def test_a_bias_is_refused_as_eager_rejects_it():
    def model(a, bias):
        return torch._grouped_mm(a, a, bias=bias)

    args = torch.randn(2, 4, 4), torch.randn(2, 4)
    with pytest.raises(RuntimeError, match="Bias not supported"):
        model(*args)
    with pytest.raises(exportsafe.ExportError, match="add the bias"):
        support.export(model, args)


def test_verification_ignores_the_rows_that_eager_leaves_uninitialised():
    torch.use_deterministic_algorithms(True)  # which fills those rows with NaN
    try:
        support.export(grouped, (torch.randn(6, 8), torch.randn(2, 8, 8), ends(1, 3)), verify=True)
    finally:
        torch.use_deterministic_algorithms(False)
