"""What every part of the tracer works on: the recorded program, its tensors and numbers, what is known of
sizes, and the journal that undoes changes. Nothing here branches or knows an operator.
"""
