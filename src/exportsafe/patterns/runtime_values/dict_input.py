"""The capture's boundary does the work, and reports this pattern."""

from exportsafe.rules import Pattern

PATTERN = Pattern(
    "dict-input",
    title="A model that takes a dict of tensors",
    cause="A last argument that is a dict is taken for keyword arguments, and its keys for Python names.",
    cure="The dict is passed whole, and the graph's inputs and outputs are named by their keys.",
)
