"""Special functions. They are computed in float64, and rounded once."""
