"""timm ViT with dynamic_img_size."""

import timm
import torch

DYN = torch.export.Dim.DYNAMIC

DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN},)


def Model():
    return timm.create_model(
        "vit_tiny_patch16_224",
        img_size=64,
        depth=1,
        embed_dim=24,
        num_classes=5,
        dynamic_img_size=True,
        dynamic_img_pad=True,
    )


def inputs():
    return [(torch.randn(*s),) for s in [(2, 3, 64, 64), (1, 3, 100, 80), (3, 3, 32, 48)]]
