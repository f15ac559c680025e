"""Linear algebra from standard ONNX. It computes in float64, on one stack of matrices."""
