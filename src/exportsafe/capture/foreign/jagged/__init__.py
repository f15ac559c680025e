"""Nested tensors with the jagged layout, traced as their packed values and their offsets."""
