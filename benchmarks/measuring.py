"""What the speed and cost benchmarks share: timing in turns, and writing the results down."""

import argparse
import contextlib
import json
import logging
import os
import platform
import re
import sys
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import onnxruntime

from exportsafe.workflows.benchmarking import racing

_LEAST_ROUNDS = 5


def race(calls, seconds, clock=time.process_time):
    """The seconds that each call took in each round, by the timer of `exportsafe.benchmark`."""
    contenders = {name: lambda call=call: call for name, call in calls.items()}  # nothing to prepare
    return racing.race(contenders, _LEAST_ROUNDS, seconds, clock)


def figure(number):
    return f"{number:.0f}" if number >= 99.5 else f"{number:#.3g}" if number >= 1 else f"{number:#.2g}"


def with_spread(quartiles):
    low, middle, high = map(figure, quartiles)
    return f"{middle}x ({low}-{high})"


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    load = f", load average {os.getloadavg()[1]:.1f}" if hasattr(os, "getloadavg") else ""
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores{load}; "
        f"torch {version('torch')}, ONNX Runtime {onnxruntime.__version__}"
    )


def progress(jobs):
    """Yields the jobs, and shows on a terminal how far they are."""
    for done, job in enumerate(jobs):
        if sys.stderr.isatty():
            print(f"\r\033[K[{done + 1}/{len(jobs)}] {job}", end="", file=sys.stderr, flush=True)
        yield job
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr, flush=True)


def argument_parser(description, json_file):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, default=Path("out", json_file), help="file for every figure")
    parser.add_argument("--docs", type=Path, help="the page whose tables are replaced")
    return parser


def quieten():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


@contextlib.contextmanager
def silenced():
    """Discards standard output, that of C++ included."""
    sys.stdout.flush()
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def publish(options, results, sections):
    """Prints the sections, and puts each between its two markers in the docs' page."""
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(results, indent=1) + "\n")
    print("\n\n".join(sections.values()))
    if options.docs:
        page = options.docs.read_text()
        for name, text in sections.items():
            start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
            if start not in page or end not in page:
                raise SystemExit(f"{options.docs} lacks the markers {start} and {end}")
            page = f"{page.partition(start)[0]}{start}\n\n{text}\n\n{end}{page.partition(end)[2]}"
        options.docs.write_text(page)
