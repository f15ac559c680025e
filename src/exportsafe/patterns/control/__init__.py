"""Python that the capture converts. These records have no rules: the tracer reports them."""
