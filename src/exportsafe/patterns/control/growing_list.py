from exportsafe.rules import Pattern

PATTERN = Pattern(
    "growing-list",
    title="A list that a loop or a branch appends to",
    cause="The list has as many items as it had for the example.",
    cure="The items become outputs of the `Loop`, which `torch.stack`, `torch.cat` and `torch.tensor` join.",
)
