"""Greedy generate() that stops at the end token."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({1: DYN},)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.GPT2Config(
            vocab_size=12,
            n_embd=16,
            n_layer=1,
            n_head=2,
            n_positions=64,
            initializer_range=0.5,
            bos_token_id=1,
            eos_token_id=4,
            pad_token_id=0,
            tie_word_embeddings=False,
        )
        self.net = transformers.GPT2LMHeadModel(config)

    def forward(self, ids):
        return self.net.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False)


def inputs():
    return [(torch.randint(3, 12, (1, n)),) for n in (4, 7, 3)]
