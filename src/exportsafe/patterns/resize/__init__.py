"""Interpolation, pooling, sampling, convolution, patches and padding."""
