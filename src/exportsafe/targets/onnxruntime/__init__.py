"""What is done for ONNX Runtime's sake alone: `workarounds` where it would compute something else, and
`fast_paths` and `repetition` where it would be slow.
"""
