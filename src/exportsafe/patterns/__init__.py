"""The catalogue: one module for each pattern, in a folder for each family."""
