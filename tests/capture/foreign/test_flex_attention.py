import pytest
import support
import torch
from torch.nn.attention import flex_attention as flex

import exportsafe

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:flex_attention called without")
DYNAMIC = ({0: "batch", 2: "length"},) * 3


@pytest.fixture(autouse=True)
def eager_without_dynamo(monkeypatch):
    monkeypatch.setattr(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)


def qkv(batch, length, shared_heads=4):
    return tuple(torch.randn(batch, heads, length, 8) for heads in (4, shared_heads, shared_heads))


def test_a_score_mod_reads_tensors_and_sizes():
    slopes, table, places = torch.randn(4), torch.randn(4, 40), torch.randn(20, 3)

    def model(q, k, v):
        bias, length = q.sum(-1), q.shape[2]

        def score_mod(score, b, h, i, j):
            learned = table[h, i - j] + table[h][j] + table[1, -1] + (places[i] * places[j]).sum()
            return 3 * torch.tanh(score / 3) + slopes[h] * (i - j) + learned + bias[b, h, j] / length

        return flex.flex_attention(q, k, v, score_mod, scale=0.3, return_lse=True)

    graph = support.round_trip(model, [qkv(2, 6), qkv(1, 1), qkv(3, 20)], DYNAMIC)
    with pytest.raises(Exception, match=r"out of|invalid index"):
        graph(*qkv(1, 21))


def test_a_mask_made_in_forward_with_shared_heads_and_closed_rows():
    def model(q, k, v, document):
        mask_mod = flex.and_masks(
            lambda b, h, i, j: document[b, i] == document[b, j], lambda b, h, i, j: i > j
        )
        mask = flex.create_block_mask(mask_mod, q.shape[0], None, q.shape[2], k.shape[2], "cpu", BLOCK_SIZE=4)
        asked = flex.AuxRequest(lse=True)
        output = flex.flex_attention(q, k, v, block_mask=mask, enable_gqa=True, return_aux=asked)
        return output, mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.q_indices

    inputs = [(*qkv(b, n, 2), torch.randint(2, (b, n)).sort().values) for b, n in ((2, 6), (1, 1), (3, 23))]
    support.round_trip(model, inputs, (*DYNAMIC, {0: "batch", 1: "length"}))


class Window(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(6, 6))
        self.mask = flex.create_block_mask(lambda b, h, i, j: (i - j).abs() < 2, None, None, 6, 6, "cpu")

    def score_mod(self, score, b, h, i, j):
        return score + self.bias[i, j]

    def forward(self, q, k, v):
        return flex.flex_attention(q, k, v, self.score_mod, self.mask)


def test_a_stored_mask_fits_one_length():
    graph = support.round_trip(Window().eval(), [qkv(2, 6), qkv(1, 6)], DYNAMIC)
    with pytest.raises(Exception, match="made for another length"):
        graph(*qkv(1, 5))


def test_an_exported_program(monkeypatch):
    monkeypatch.setattr(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", False)
    model = Window().eval()
    with torch.no_grad():
        program = torch.export.export(model, qkv(2, 6))
    support.assert_matches(support.Graph(exportsafe.export(program, verbose=False)), model, [qkv(2, 6)])


def test_only_a_compiled_call_reads_the_blocks():
    def diagonal_blocks(attend):
        def model(q, k, v):
            indices = torch.tensor([[[[0, 1], [1, 0]]]], dtype=torch.int32)
            counts = torch.ones(1, 1, 2, dtype=torch.int32)
            return attend(q, k, v, block_mask=flex.BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=4))

        return model

    def by_halves(*args):
        halves = zip(*(x.chunk(2, 2) for x in args), strict=True)
        return torch.cat([torch.nn.functional.scaled_dot_product_attention(*half) for half in halves], 2)

    graph = support.export(diagonal_blocks(torch.compile(flex.flex_attention)), qkv(2, 8))
    support.assert_matches(graph, by_halves, [qkv(2, 8)])
    with pytest.warns(UserWarning, match="hides nothing"):
        support.round_trip(diagonal_blocks(flex.flex_attention), [qkv(2, 8)])


def test_create_mask_and_half_precision():
    def model(q, k, v):
        def causal(score, b, h, i, j):
            return torch.where(i >= j, score, -torch.inf)

        output = flex.flex_attention(q.half(), k.half(), v.half(), causal)
        return output, flex.create_mask(causal, None, 2, q.shape[2], 3, "cpu")

    support.round_trip(model, [qkv(2, 6), qkv(1, 2)], DYNAMIC, atol=2e-3)


def test_a_function_that_a_mod_calls_may_branch_on_a_size():
    def penalty(distance, length):
        return distance * 0.1 if length > 4 else distance * 0.5

    def model(q, k, v):
        length = q.shape[2]
        return flex.flex_attention(q, k, v, lambda score, b, h, i, j: score - penalty((i - j).abs(), length))

    support.round_trip(model, [qkv(2, 6), qkv(1, 3)], DYNAMIC)
