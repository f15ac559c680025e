"""SegFormer on images of any size."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN},)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.SegformerForSemanticSegmentation(
            transformers.SegformerConfig(
                num_encoder_blocks=2,
                depths=[1, 1],
                sr_ratios=[2, 1],
                hidden_sizes=[8, 16],
                patch_sizes=[7, 3],
                strides=[4, 2],
                num_attention_heads=[1, 2],
                mlp_ratios=[2, 2],
                decoder_hidden_size=8,
            )
        )

    def forward(self, image):
        return self.net(image).logits


def inputs():
    return [(torch.rand(b, 3, h, w),) for b, h, w in ((2, 32, 48), (1, 50, 37))]
