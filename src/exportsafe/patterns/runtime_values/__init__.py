"""Lengths, bounds and scales that are known only when the graph runs, and inputs that come in a dict."""
