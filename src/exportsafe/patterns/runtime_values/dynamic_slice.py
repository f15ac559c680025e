"""The tracer's own indexing does the work, and reports this pattern."""

from exportsafe.rules import Pattern

PATTERN = Pattern(
    "dynamic-slice",
    title="Slicing or selecting with a bound that is a tensor",
    cause="torch.export cannot turn the bound into a Python int, nor the length that follows from it.",
    cure="The bound goes to ONNX `Slice` or `Gather`, which clamp and wrap it as Python does.",
)
