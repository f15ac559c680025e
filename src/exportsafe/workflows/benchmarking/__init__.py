"""The steps of `benchmark`: opening each side, comparing their results, timing them, and profiling."""
