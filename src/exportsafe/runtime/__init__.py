"""Runs ONNX files on the model's own arguments, and reports on it. ONNX Runtime loads on first use."""
