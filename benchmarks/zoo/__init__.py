"""The sweep of model zoos and layers that `make zoo` runs."""
