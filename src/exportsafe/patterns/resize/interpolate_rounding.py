from exportsafe.patterns._shared.axes import each_rank
from exportsafe.patterns.resize._shared.upsampling import overloads, upsample
from exportsafe.rules import Pattern

PATTERN = Pattern(
    "interpolate-rounding",
    title="Nearest or linear interpolation by a fractional factor",
    cause="ONNX Resize rounds the output's size and each position in another way than torch, which moves "
    "whole rows. It also computes uint8 and float64 images differently.",
    cure="Sizes, positions and weights are computed as torch does. Resize stays wherever it is the same.",
)


_LINEAR = "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"
PATTERN.rewrites(*overloads(*_LINEAR, *each_rank("upsample_nearest{}d _upsample_nearest_exact{}d")))(upsample)
