from exportsafe.rules import Pattern

PATTERN = Pattern(
    "autograd-symbolic",
    title="An autograd Function with a symbolic",
    cause="The symbolic is ignored and forward is traced, even where it is a placeholder or calls foreign "
    "code.",
    cure="The symbolic's nodes are used if forward cannot be traced, asks whether it is being exported, "
    "or ignores the values of its inputs.",
)
