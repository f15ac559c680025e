"""DeBERTa-v2 with disentangled attention."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.DebertaV2Model(
            transformers.DebertaV2Config(
                vocab_size=64,
                hidden_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=16,
                relative_attention=True,
                position_buckets=8,
                pos_att_type=["p2c", "c2p"],
            )
        )

    def forward(self, ids, mask):
        return self.net(ids, mask).last_hidden_state


def inputs():
    return [
        (torch.randint(3, 60, (b, n)), (torch.arange(n) < n - torch.arange(b)[:, None]).long())
        for b, n in ((2, 9), (3, 14), (1, 5))
    ]
