"""Branches and loops: tracing every path, and merging what the paths end with into an If or a Loop.

This is the mechanism alone. What Python's `if` and `for` mean is in `capture.python`.
"""
