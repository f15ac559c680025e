"""Writes the outcome of a run on a GPU into its row of the manual's table."""

from pathlib import Path

import onnxruntime
import torch

PAGE = Path(__file__).parents[1] / "docs" / "gpu.md"
_END = "\n\n<!-- end of runs -->"


def record(provider, passed, failed):
    """`passed` and `failed` are pytest's reports."""
    start = f"| {provider.removesuffix('ExecutionProvider')} |"
    machine = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}"
    )
    names = sorted(
        report.nodeid.rpartition("::")[2].removeprefix("test_export_cures_the_original") for report in failed
    )
    failures = ", ".join(f"`{name.strip('[]') if name.startswith('[') else name}`" for name in names)
    row = f"{start} {machine} | {len(passed)} of {len(passed) + len(failed)} | {failures} |"
    table, _, rest = PAGE.read_text("utf-8").partition(_END)
    lines = [line for line in table.splitlines() if not line.startswith(start)]
    PAGE.write_text("\n".join([*lines, row]) + _END + rest, "utf-8")
