"""What only this family asks of the tracer."""

from exportsafe.tracing.core.trace import current


def needs_fixed_length(name: str) -> bool:
    """Whether an earlier attempt found that the model needs the length of the list which this line makes."""
    trace, key = current(), (name, current().location())
    if key not in trace.hints.unrolled:
        trace.control.fixable_segments.append(key)
    return key in trace.hints.unrolled
