from exportsafe.rules import Pattern

PATTERN = Pattern(
    "tensor-branch",
    title="An `if` on a tensor or a dynamic size",
    cause="An `if` on a tensor stops the export. One on a size keeps only the branch that the example took.",
    cure="Both branches are traced into an ONNX `If`; only the one that is taken runs. This covers "
    "`elif`, conditional expressions, `and`, `or`, `not` and early `return`.",
)
