import functools

from exportsafe.patterns.resize._shared import upsampling
from exportsafe.patterns.resize._shared.interpolation import resample
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "antialiased-resize",
    title="Interpolation with antialias=True",
    cause="The scale factor is dropped, aligned corners mean something else in ONNX, a uint8 image is "
    "rounded differently, and ONNX has no Lanczos filter.",
    cure="Rows and columns are filtered in turn, by small matrix products with torch's weights.",
)

for _mode in ("bilinear", "bicubic", "lanczos"):
    upsampling.rewrite(PATTERN, f"_upsample_{_mode}2d_aa", _mode, functools.partial(resample, antialias=True))
