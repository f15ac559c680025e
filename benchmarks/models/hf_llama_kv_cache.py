"""A Llama step with the KV cache passed as tensors: prefill and decode in one graph."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN}, {0: DYN, 2: DYN}, {0: DYN, 2: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=64,
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
            initializer_range=0.2,
        )
        self.net = transformers.LlamaForCausalLM(config)

    def forward(self, ids, mask, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        out = self.net(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return out.logits, cache.layers[0].keys, cache.layers[0].values


def step(size, new, past):
    mask = torch.ones(size, new + past, dtype=torch.long)
    return (
        torch.randint(3, 60, (size, new)),
        mask,
        torch.randn(size, 2, past, 8),
        torch.randn(size, 2, past, 8),
    )


def inputs():
    return [step(2, 3, 5), step(1, 1, 9), step(3, 6, 0)]
