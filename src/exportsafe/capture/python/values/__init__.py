"""Python's types where they hold run-time values: truth, numbers, sequences, iterators, dicts and sets."""
