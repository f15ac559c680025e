"""Attention, losses, products and norms, and their gradients."""
