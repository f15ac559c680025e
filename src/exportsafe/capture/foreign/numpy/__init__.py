"""NumPy calls on values that exist only when the graph runs. They are traced as torch's operators."""
