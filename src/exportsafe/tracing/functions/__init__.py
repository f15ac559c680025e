"""Calls of torch's Python functions, before they become ATen operators: subscripts, lists as arguments,
quantized tensors, and autograd.
"""
