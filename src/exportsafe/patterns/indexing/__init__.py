"""Reads and writes through masks, index tensors and slices."""
