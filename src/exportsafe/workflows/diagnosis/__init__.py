"""The parts of `diagnose`. Our own trace names suspects; the stock exporter, run for real, convicts them."""
