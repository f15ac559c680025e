"""Exports the third-party models in `models/`, ours beside the stock exporter, and writes the docs' table.

    python benchmarks/export_models.py --docs docs/models.md
    python benchmarks/export_models.py --only 'hf_.*' --exporters exportsafe

A model's file has `Model`, `inputs()` (the first is the example, and all must match) and optionally
`DYNAMIC_SHAPES`, `ATOL` and `RTOL`. Each export runs in a forked child, so that a crash costs one row.
"""

import argparse
import collections
import copy
import importlib.util
import logging
import re
import sys
import time
import warnings
from pathlib import Path

import torch
from zoo.forking import run_in_children

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import support  # noqa: E402

EXPORTERS = {
    "exportsafe": lambda *args: support.export(*args, verify=True),
    "stock": support.stock_export,
}
START, END = "<!-- table -->", "<!-- end of table -->"


def load(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    case = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    return case


def judge(case, exporter):
    """The verdict, and the export's CPU seconds."""
    torch.manual_seed(0)
    model, inputs, start = case.Model().eval(), case.inputs(), time.process_time()
    try:
        graph = EXPORTERS[exporter](copy.deepcopy(model), inputs[0], getattr(case, "DYNAMIC_SHAPES", None))
    except Exception:
        return "refused", None
    seconds = time.process_time() - start
    try:
        support.assert_matches(graph, model, inputs, getattr(case, "ATOL", 1e-4), getattr(case, "RTOL", 1e-4))
    except Exception as error:
        return "wrong" if isinstance(error, AssertionError) else "fails to run", seconds
    return "ok", seconds


def judge_in_child(case, exporter, timeout):
    (child,) = run_in_children(lambda key: [judge(case, key)], collections.deque([exporter]), timeout)
    if child.messages:
        return child.messages[0]
    return f"over {timeout} s" if child.timed_out else "crash", None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=".*", help="a regular expression for the models' names")
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one export")
    parser.add_argument("--docs", type=Path, help="the page whose table is replaced")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    for exporter in options.exporters:  # loads each exporter once, outside the timings
        EXPORTERS[exporter](torch.nn.ReLU(), (torch.ones(1),))

    lines = ["| Model | " + " | ".join(options.exporters) + " |", "|---" * (1 + len(options.exporters)) + "|"]
    verdicts = {exporter: [] for exporter in options.exporters}
    for file in sorted((ROOT / "benchmarks" / "models").glob("*.py")):
        if re.fullmatch(options.only, file.stem):
            case, cells = load(file), []
            for exporter, record in verdicts.items():
                verdict, seconds = judge_in_child(case, exporter, options.timeout)
                record.append(verdict)
                cells.append(verdict if seconds is None else f"{verdict}, {seconds:.1f} s")
            lines.append(f"| `{file.stem}` | {' | '.join(cells)} |")
            print(lines[-1], flush=True)
    totals = [f"**{v.count('ok')} of {len(v)} ok, {v.count('wrong')} wrong**" for v in verdicts.values()]
    lines.append(f"| torch {torch.__version__} | {' | '.join(totals)} |")
    print(lines[-1])
    if options.docs:
        before, _, rest = options.docs.read_text().partition(START)
        options.docs.write_text("\n".join([before + START, "", *lines, "", END]) + rest.partition(END)[2])
    return any(verdict != "ok" for verdict in verdicts.get("exportsafe", ()))


if __name__ == "__main__":
    sys.exit(main())
