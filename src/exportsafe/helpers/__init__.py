"""Functions for model code that export with plain `torch.onnx.export`. `exportsafe` offers them by name."""
