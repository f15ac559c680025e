"""What Python's statements, operators and calls mean on run-time values. Converted code calls into here.

A stand-in for a builtin or a function of the standard library belongs in `builtins`.
"""

from exportsafe.capture.python.hooks import call

__all__ = ["call"]
