"""LLaVA: image features scattered into the prompt."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({1: DYN}, None)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        vision = transformers.CLIPVisionConfig(
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=16,
            patch_size=8,
        )
        text = transformers.LlamaConfig(
            vocab_size=64,
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
            initializer_range=0.2,
        )
        config = transformers.LlavaConfig(
            vision_config=vision, text_config=text, image_token_index=63, image_seq_length=4
        )
        self.net = transformers.LlavaForConditionalGeneration(config)

    def forward(self, ids, pixels):
        return self.net(input_ids=ids, pixel_values=pixels, use_cache=False).logits


def prompt(length, start):
    ids = torch.randint(3, 60, (1, length))
    ids[0, start : start + 4] = 63
    return ids, torch.randn(1, 3, 16, 16)


def inputs():
    return [prompt(9, 1), prompt(14, 6)]
