from exportsafe.rules import Pattern

PATTERN = Pattern(
    "custom-operator",
    title="An operator made with `torch.library.custom_op`",
    cause="The operator is opaque to the exporter, which has no ONNX function for it.",
    cure="Its Python implementation is traced like the rest of the model. A kernel in C++ or Triton has "
    "none: say what it computes in a rule of your own, with `exportsafe.Pattern`.",
)
