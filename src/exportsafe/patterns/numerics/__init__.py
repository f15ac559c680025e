"""Formulas that keep torch's values at the edges."""
