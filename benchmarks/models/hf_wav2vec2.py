"""wav2vec 2.0 on padded waveforms."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.Wav2Vec2ForCTC(
            transformers.Wav2Vec2Config(
                vocab_size=12,
                hidden_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=16,
                conv_dim=(8, 8),
                conv_stride=(5, 2),
                conv_kernel=(10, 3),
                num_conv_pos_embeddings=8,
                num_conv_pos_embedding_groups=2,
            )
        )

    def forward(self, wave, mask):
        return self.net(wave, mask).logits


def inputs():
    return [
        (torch.randn(b, n), (torch.arange(n) < n - 40 * torch.arange(b)[:, None]).long())
        for b, n in ((2, 400), (3, 650), (1, 210))
    ]
