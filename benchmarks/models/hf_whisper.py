"""Whisper encoder and decoder, no cache."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.WhisperConfig(
            vocab_size=64,
            num_mel_bins=8,
            d_model=16,
            encoder_layers=1,
            decoder_layers=1,
            encoder_attention_heads=2,
            decoder_attention_heads=2,
            encoder_ffn_dim=16,
            decoder_ffn_dim=16,
            max_source_positions=20,
            pad_token_id=0,
            bos_token_id=1,
            eos_token_id=2,
            decoder_start_token_id=1,
            init_std=0.2,
        )
        self.net = transformers.WhisperForConditionalGeneration(config)

    def forward(self, mel, ids):
        return self.net(input_features=mel, decoder_input_ids=ids, use_cache=False).logits


def inputs():
    return [(torch.randn(b, 8, 40), torch.randint(3, 60, (b, n))) for b, n in [(2, 4), (1, 1), (3, 9)]]
