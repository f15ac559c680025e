from exportsafe.patterns.resize._shared.upsampling import overloads, upsample
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "bicubic-resize",
    title="Bicubic interpolation",
    cause="ONNX Runtime's cubic Resize is slow on the CPU, rounds a fractional factor in another way than "
    "torch, and does nothing when the size stays the same.",
    cure="Rows and columns are filtered in turn, by small matrix products with torch's weights.",
)


PATTERN.rewrites(*overloads("upsample_bicubic2d"))(upsample)
