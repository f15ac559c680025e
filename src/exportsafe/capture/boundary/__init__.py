"""Where the model meets the graph: its arguments as inputs with dynamic sizes, and its results as outputs."""
