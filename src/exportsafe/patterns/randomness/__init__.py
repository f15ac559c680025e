"""Random draws, with and without a seed."""
