"""Qwen2-MoE with the plain loop over experts."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 1: DYN}, {0: DYN, 1: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.Qwen2MoeConfig(
            vocab_size=64,
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
            initializer_range=0.2,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=16,
            shared_expert_intermediate_size=16,
            experts_implementation="eager",
        )
        self.net = transformers.Qwen2MoeForCausalLM(config)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits


def batch(size, length, pad):
    mask = torch.ones(size, length, dtype=torch.long)
    mask[-1, length - pad :] = 0
    return torch.randint(3, 60, (size, length)), mask


def inputs():
    return [batch(2, 7, 2), batch(3, 12, 0), batch(1, 5, 1)]
