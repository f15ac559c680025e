"""`torch.nn.attention.flex_attention`."""
