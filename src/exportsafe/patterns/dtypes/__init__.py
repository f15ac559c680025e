"""Casts, bits, and the dtypes that a runtime has no kernel for."""
