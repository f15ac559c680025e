"""The caller's own fake tensor mode, in which a model is built without its weights."""

from __future__ import annotations

from torch._subclasses.fake_tensor import unset_fake_temporarily

outside_fake_mode = unset_fake_temporarily
