"""Runs an unmodified model under the tracer: its Python control flow, inputs, outputs and state."""
