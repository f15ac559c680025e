"""T5's encoder and decoder, with relative position buckets."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=64, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        )

    def forward(self, ids, mask):
        return self.net(
            input_ids=ids, attention_mask=mask, decoder_input_ids=ids[:, 2:], use_cache=False
        ).logits


def inputs():
    return [
        (torch.randint(3, 60, (b, n)), (torch.arange(n) < n - torch.arange(b)[:, None]).long())
        for b, n in ((2, 9), (3, 14), (1, 5))
    ]
