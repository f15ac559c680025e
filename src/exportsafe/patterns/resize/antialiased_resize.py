from exportsafe.patterns.resize._shared.upsampling import overloads, upsample
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "antialiased-resize",
    title="Interpolation with antialias=True",
    cause="The scale factor is dropped, aligned corners mean something else in ONNX, a uint8 image is "
    "rounded differently, and ONNX has no Lanczos filter.",
    cure="Rows and columns are filtered in turn, by small matrix products with torch's weights.",
)

_OPERATORS = overloads("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_upsample_lanczos2d_aa")
PATTERN.rewrites(*_OPERATORS)(upsample)
