"""The Qwen2-VL vision tower: the patch grid arrives as a tensor."""

import torch
from transformers.models.qwen2_vl import configuration_qwen2_vl, modeling_qwen2_vl

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN}, None)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = configuration_qwen2_vl.Qwen2VLVisionConfig(
            depth=1, embed_dim=32, hidden_size=16, num_heads=2, patch_size=2
        )
        self.net = modeling_qwen2_vl.Qwen2VisionTransformerPretrainedModel(config)

    def forward(self, patches, grid):
        return self.net(patches, grid).pooler_output


def inputs():
    return [(torch.randn(h * w, 24), torch.tensor([[1, h, w]])) for h, w in [(4, 6), (6, 4), (8, 4)]]
