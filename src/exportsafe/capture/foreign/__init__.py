"""Callees that are neither Python source nor torch operators. Each extension knows one kind."""

from exportsafe.capture.foreign import autograd

EXTENSIONS = [autograd.stand_in]
