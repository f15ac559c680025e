"""Turns the operator sweep's results into a summary and the table of operators."""

from collections import Counter

from sweep_trials import CHECKS, DTYPES, EXPORTERS, TOLERANCES, WORST_FIRST

_PAGE = """\
# Operators

`benchmarks/sweep.py` generates this page from torch {torch}'s OpInfo database, with ONNX Runtime
{onnxruntime} on the CPU. It takes the {count} public, dense and deterministic operators that accept float32,
exports them with `exportsafe.export(verify=False)` and with `torch.onnx.export` ("stock"), and compares the
results with eager PyTorch. Integers must be equal. The absolute and relative tolerance is
{tolerances}.

| Check | What is run |
|---|---|
| samples | Up to {samples} of the database's float32 samples, empty and 0-dim ones among them. |
| dtypes | Samples in {dtypes}, where torch takes them. |
| edges | A third of the values replaced: by 0, 1, tiny and large numbers; by infinities; by NaN. |
| shapes | Dynamic axes, with each size made smaller, larger and 1. |

An operator gets its worst verdict. **wrong**: the file gives another answer. **fails**: it does not load,
or stops on an input that eager takes. **refused**: the export stops. The comparison makes no allowance for
what torch leaves open, so these [known differences](limits.md#differences-from-eager) count as wrong too:
the index of a tie, a sign or an order, and how far an infinity spreads inside an algorithm.

{summary}

## By operator

Each cell lists the checks that did not pass.

{table}
"""


def _exporters(report):
    return [name for name in EXPORTERS if any(name in row for row in report["operators"].values())]


def _table(header, rows):
    return [
        f"| {' | '.join(header)} |",
        "|---" * len(header) + "|",
        *(f"| {' | '.join(row)} |" for row in rows),
    ]


def summary(report):
    rows, verdicts = [], WORST_FIRST[::-1]
    for check in CHECKS:
        for exporter in _exporters(report):
            results = (row.get(exporter, {}) for row in report["operators"].values())
            counts = Counter(result[check]["verdict"] for result in results if check in result)
            if counts:
                rows.append([check, exporter, *(str(counts[verdict]) for verdict in verdicts)])
    return _table(["Check", "Exporter", *verdicts], rows)


def _cell(results):
    if not results:
        return "not run"
    parts = []
    for verdict in WORST_FIRST[:-1]:
        if checks := [check for check in CHECKS if results.get(check, {}).get("verdict") == verdict]:
            parts.append(f"{verdict}: {', '.join(checks)}")
    return "; ".join(parts) or "ok"


def markdown(report):
    exporters = _exporters(report)
    rows = [
        [f"`{name}`", *(_cell(row.get(exporter)) for exporter in exporters)]
        for name, row in report["operators"].items()
    ]
    return _PAGE.format(
        **report["versions"],
        count=len(rows),
        samples=report["samples"],
        dtypes=", ".join(str(dtype).removeprefix("torch.") for dtype in DTYPES),
        tolerances=", ".join(f"{tolerance:g} for {name}" for name, tolerance in TOLERANCES.items()),
        summary="\n".join(summary(report)),
        table="\n".join(_table(["Operator", *exporters], rows)),
    )
