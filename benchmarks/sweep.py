"""Exports every operator of torch's OpInfo database, runs it in ONNX Runtime and compares it with eager.

    python benchmarks/sweep.py --json sweep.json --docs docs/operators.md
    python benchmarks/sweep.py --only 'log.*' atan2 --exporters exportsafe

Each operator runs in a forked child, so a crash or a hang costs one row. Needs `expecttest`, which the
database imports.
"""

import argparse
import functools
import gc
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import time
import warnings
from pathlib import Path

import onnxruntime
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing._internal.common_methods_invocations import op_db

sys.path.insert(0, str(Path(__file__).parent))

from sweep_report import markdown, summary
from sweep_trials import CHECKS, EXPORTERS, WORST_FIRST, Outcome, judge, trials

_SKIPPED_WORDS = ("empty", "resize", "sparse", "jiterator", "dropout", "rand")
_NOT_COMPARABLE = ("bfloat16", "chalf", "broadcast_shapes", "as_strided.partial_views")


def is_eligible(op):
    """Public, dense, deterministic and defined for float32. The database wraps random operators in a seed."""
    seeded = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    private = op.name.startswith(("_", "torch.ops.")) and not op.name.endswith("__")
    return (
        (not seeded or "attention" in op.name)
        and not private
        and not any(word in op.full_name for word in _SKIPPED_WORDS)
        and op.full_name not in _NOT_COMPARABLE
        and torch.float32 in op.supported_dtypes("cpu")
    )


def work(op, options, sender):
    """Announces each trial before it runs, so that the parent knows which one died."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for check, trial in trials(op, options.checks, options.samples):
        for exporter in options.exporters:
            sender.send((exporter, check, trial.description, None))
            sender.send((exporter, check, trial.description, judge(trial, EXPORTERS[exporter])))


class Child:
    """One operator under one exporter, so that one exporter's crash is not the other's."""

    def __init__(self, op, exporter, options):
        self.name, self.exporter, self.results, self.running = op.full_name, exporter, {}, None
        self.receiver, sender = multiprocessing.Pipe(duplex=False)
        own = argparse.Namespace(**{**vars(options), "exporters": [exporter]})
        self.process = multiprocessing.get_context("fork").Process(target=work, args=(op, own, sender))
        self.process.start()
        sender.close()
        self.heard, self.checks = time.monotonic(), options.checks

    def record(self, check, description, outcome):
        entry = self.results.setdefault(check, {"verdict": "ok", "trials": 0, "faults": []})
        entry["trials"] += 1
        entry["verdict"] = min(entry["verdict"], outcome.verdict, key=WORST_FIRST.index)
        if outcome.verdict != "ok":
            entry["faults"].append({"call": description, **outcome._asdict()})

    def advance(self, timeout):
        """Takes what the child has sent, and tells whether it has ended."""
        try:
            while self.receiver.poll():
                _, check, description, outcome = self.receiver.recv()
                self.heard, self.running = time.monotonic(), None if outcome else (check, description)
                if outcome:
                    self.record(check, description, outcome)
        except EOFError:
            self.process.join()
            reason = self.process.exitcode and f"the process ended with code {self.process.exitcode}"
        else:
            if time.monotonic() - self.heard < timeout:
                return False
            self.process.kill()
            self.process.join()
            reason = f"no answer in {timeout} s"
        if reason:
            self.record(*(self.running or (self.checks[0], "making samples")), Outcome("fails", reason))
        self.receiver.close()
        return True


def show(child, done, total, verbose):
    faults = [(check, fault) for check, entry in child.results.items() for fault in entry["faults"]]
    state = ", ".join(dict.fromkeys(f"{check} {fault['verdict']}" for check, fault in faults)) or "ok"
    print(f"[{done}/{total}] {child.exporter:11}{child.name:44}{state}", flush=True)
    for check, fault in faults if verbose else ():
        print(f"    {check} {fault['verdict']}: {fault['call']}: {fault['detail']}", flush=True)


def sweep(ops, options):
    waiting = [(op, exporter) for op in reversed(ops) for exporter in reversed(options.exporters)]
    results, children, total = {op.full_name: {} for op in ops}, [], len(waiting)
    try:
        while waiting or children:
            while waiting and len(children) < options.jobs:
                children.append(Child(*waiting.pop(), options))
            multiprocessing.connection.wait([child.receiver for child in children], 1)
            for child in [child for child in children if child.advance(options.timeout)]:
                children.remove(child)
                results[child.name][child.exporter] = child.results
                show(child, total - len(waiting) - len(children), total, options.verbose)
    finally:
        for child in children:
            child.process.kill()
    return results


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", nargs="+", default=[".*"], metavar="REGEX", help="operators whose whole name matches")
    add("--exporters", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    add("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    add("--samples", type=int, default=2, help="float32 samples of each operator (default: 2)")
    add("--jobs", type=int, default=1, help="operators at a time (default: 1)")
    add("--timeout", type=int, default=120, help="seconds for one export and its runs (default: 120)")
    add("--verbose", action="store_true", help="print every fault")
    add("--json", type=Path, help="write the results here")
    add("--docs", type=Path, help="write the table of operators here")
    add("--load", type=Path, help="start from this JSON file; what is run now replaces its entries")
    options = parser.parse_args()
    if min(options.samples, options.jobs, options.timeout) < 1:
        parser.error("--samples, --jobs and --timeout must be at least 1")
    matches = functools.partial(re.fullmatch, "|".join(f"(?:{name})" for name in options.only))
    ops = sorted(
        (op for op in op_db if is_eligible(op) and matches(op.full_name)), key=lambda op: op.full_name
    )
    if not ops:
        parser.error("no operator matches --only")
    return ops, options


def main():
    ops, options = parse_arguments()
    results = json.loads(options.load.read_text())["operators"] if options.load else {}
    warnings.filterwarnings("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    # The stock exporter spends most of a small export on reading its table of lowerings again.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    for exporter in options.exporters:  # children inherit what a first export loads
        EXPORTERS[exporter](torch.nn.ReLU().eval(), (torch.ones(1),), None)
    gc.freeze()  # or each child's collector would copy every page
    for name, by_exporter in sweep(ops, options).items():
        for exporter, checks in by_exporter.items():
            results.setdefault(name, {}).setdefault(exporter, {}).update(checks)
    versions = {"torch": torch.__version__.partition("+")[0], "onnxruntime": onnxruntime.__version__}
    report = {"versions": versions, "samples": options.samples, "operators": dict(sorted(results.items()))}
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    if options.docs:
        options.docs.write_text(markdown(report))
    print("\n".join(summary(report)))


if __name__ == "__main__":
    main()
