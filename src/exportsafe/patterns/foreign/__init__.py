"""Code that is not made of torch's dense operators: NumPy, TorchScript, autograd and sparse matrices."""
