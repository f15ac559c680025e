from exportsafe.rules import Pattern

PATTERN = Pattern(
    "runtime-check",
    title="`assert`, or `if ...: raise`, on a tensor or a size",
    cause="The check stops the export, or is dropped from the graph.",
    cure="The graph fails on the inputs that eager rejects, in a node that is named after the line and"
    " the message.",
)
