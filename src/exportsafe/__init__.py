"""Export PyTorch models to ONNX files that compute what the eager model computes."""

from exportsafe.launch import is_reading_the_command_line

# `exportsafe --help` must not wait for torch. The command reloads this module once it has work to do.
if not is_reading_the_command_line():
    from exportsafe import ops
    from exportsafe.capture.conversion import converted_source
    from exportsafe.errors import ExportError
    from exportsafe.helpers.buffers import compact, pad_to
    from exportsafe.helpers.control import check, cond, while_loop
    from exportsafe.helpers.dicts import dict_to_kwargs
    from exportsafe.helpers.resizing import resize
    from exportsafe.helpers.slicing import dynamic_select, dynamic_slice
    from exportsafe.patterns.catalogue import Pattern, Recipe
    from exportsafe.runtime.report import Report
    from exportsafe.workflows.benchmark import benchmark
    from exportsafe.workflows.diagnose import diagnose
    from exportsafe.workflows.diagnosis.findings import Diagnosis, Finding
    from exportsafe.workflows.export import export
    from exportsafe.workflows.load import load
    from exportsafe.workflows.verify import VerificationError, verify

__all__ = [
    "Diagnosis",
    "Finding",
    "Report",
    "VerificationError",
    "benchmark",
    "check",
    "compact",
    "cond",
    "diagnose",
    "dict_to_kwargs",
    "dynamic_select",
    "dynamic_slice",
    "export",
    "load",
    "ops",
    "pad_to",
    "resize",
    "verify",
    "while_loop",
]
__all__ += ["ExportError", "Pattern", "Recipe", "converted_source"]
