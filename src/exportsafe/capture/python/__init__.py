"""Python's meaning for values that are known only when the graph runs. Converted code calls into here."""

from exportsafe.capture.python.hooks import call

__all__ = ["call"]
