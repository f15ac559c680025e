"""Llama called as it comes: the output holds a cache object."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


def Model():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config)


def batch(size, length, pad):
    mask = torch.ones(size, length, dtype=torch.long)
    mask[-1, length - pad :] = 0
    return torch.randint(3, 60, (size, length)), mask


def inputs():
    return [batch(2, 7, 2), batch(3, 12, 0), batch(1, 5, 1)]
