"""Functions for model code.

They import the tracer only inside the functions that it runs, so they work eagerly on any torch.
"""
