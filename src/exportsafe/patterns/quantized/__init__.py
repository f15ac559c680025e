"""Models that were quantized with torch.ao."""
