"""Fits a graph to the runtime that will run it. A pass that holds on any runtime belongs in `graph`."""

from exportsafe.targets.legalizer import legalize, unsupported

__all__ = ["legalize", "unsupported"]
