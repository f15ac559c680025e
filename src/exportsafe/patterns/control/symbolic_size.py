from exportsafe.rules import Pattern

PATTERN = Pattern(
    "symbolic-size",
    title="Python arithmetic on a size",
    cause="`int()`, `float()`, `len()`, `math` and `torch.Tensor([...])` turn a dynamic size into the "
    "example's.",
    cure="They are computed in the graph, in int64 and float64 as Python does.",
)
