"""DETR with a pixel mask, any image size."""

import torch
import transformers

DYN = torch.export.Dim.DYNAMIC

ATOL = RTOL = 1e-3
DYNAMIC_SHAPES = ({0: DYN, 2: DYN, 3: DYN}, {0: DYN, 1: DYN, 2: DYN})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        backbone = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
        )
        config = transformers.DetrConfig(
            backbone_config=backbone,
            d_model=16,
            encoder_layers=1,
            decoder_layers=1,
            encoder_ffn_dim=16,
            decoder_ffn_dim=16,
            encoder_attention_heads=2,
            decoder_attention_heads=2,
            num_queries=5,
            init_std=0.3,
        )
        self.net = transformers.DetrForObjectDetection(config)

    def forward(self, pixels, mask):
        out = self.net(pixels, mask)
        return out.logits, out.pred_boxes, out.encoder_last_hidden_state


def batch(size, h, w, pad):
    mask = torch.ones(size, h, w, dtype=torch.long)
    mask[-1, :, w - pad :] = 0
    return torch.randn(size, 3, h, w), mask


def inputs():
    return [batch(2, 48, 64, 16), batch(1, 70, 50, 0), batch(3, 40, 40, 9)]
