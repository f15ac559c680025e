from exportsafe.rules import Pattern

PATTERN = Pattern(
    "tensor-loop",
    title="A loop whose length depends on a tensor or a dynamic size",
    cause="A `while` on a tensor stops the export. A `for` over a dynamic size is written out for the "
    "example's size.",
    cure="The body is traced once into an ONNX `Loop`, with `break`, `continue` and `return`. What it "
    "carries may grow.",
)
