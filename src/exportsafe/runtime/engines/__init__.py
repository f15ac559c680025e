"""One engine for each runtime, on NumPy arrays. They run in the worker too, so none imports torch."""
