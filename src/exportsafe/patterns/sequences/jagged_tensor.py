from exportsafe.rules import Pattern

PATTERN = Pattern(
    "jagged-tensor",
    title="A nested tensor with the jagged layout",
    cause="ONNX has no nested tensors, and their operators have no lowering.",
    cure="The packed values and the offsets are traced as two plain tensors. Operators along the ragged "
    "axis, attention among them, run on a padded batch.",
)
