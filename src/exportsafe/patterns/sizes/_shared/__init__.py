"""Support for this family's rules. It registers nothing."""
