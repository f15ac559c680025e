"""Support for the rules of several families. It registers nothing."""
