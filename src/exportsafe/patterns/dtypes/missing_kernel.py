"""The graph layer does this pattern's work, so it has no rules."""

from exportsafe.rules import Pattern

PATTERN = Pattern(
    "missing-kernel",
    title="A dtype for which ONNX Runtime has no kernel",
    cause="The operator is written in the model's dtype, such as bool, int16 or float64, and the file then "
    "fails to load.",
    cure="The graph computes in a dtype that gives the same result, and says so where precision is lost.",
)
