"""Complex tensors, Fourier transforms and windows."""
