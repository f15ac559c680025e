"""Operators whose amounts are known only when the graph runs."""
