"""Export PyTorch models to ONNX files that compute what the eager model computes."""
