"""Longformer, which pads to its window and attends in overlapping chunks."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.LongformerModel(
            transformers.LongformerConfig(
                vocab_size=64,
                hidden_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=16,
                attention_window=4,
            )
        )

    def forward(self, ids, mask):
        return self.net(ids, mask).last_hidden_state


def inputs():
    return [
        (torch.randint(3, 60, (b, n)), (torch.arange(n) < n - torch.arange(b)[:, None]).long())
        for b, n in ((2, 9), (3, 14), (1, 5))
    ]
