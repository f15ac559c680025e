from exportsafe.patterns.catalogue import Pattern

PATTERN = Pattern(
    "custom-operator",
    title="An operator made with `torch.library.custom_op`",
    cause="The operator is opaque to the exporter, which has no ONNX function for it.",
    cure="Its Python implementation is traced like the rest of the model.",
)
