"""One small model for each pattern, named after its id. The docs show this code, and the tests run it."""

from exportsafe.patterns.catalogue import Recipe

__all__ = ["Recipe"]
