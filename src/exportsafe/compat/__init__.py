"""Every private torch or onnxscript import, and every version check."""
