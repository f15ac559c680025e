"""What is done for TensorRT's sake alone."""
