from exportsafe.rules import Pattern

PATTERN = Pattern(
    "tensor-lookup",
    title="A tensor that picks from a list, a `ModuleList` or a dict",
    cause="Python needs the index while tracing, when only the running graph has it.",
    cure="Numbers are looked up in a table. Modules and other objects get a branch each.",
)
