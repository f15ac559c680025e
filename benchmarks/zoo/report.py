"""Keeps the sweep's records, and writes its tables."""

import collections
import json
from importlib.metadata import version
from pathlib import Path

from measuring import table

from zoo.judging import TRIED, UNFIT

FIRST_TRY = Path(__file__).with_name("first_try.json")


class Results:
    """The last record of each model and exporter. With a path, records are read from and appended to it."""

    def __init__(self, path):
        self.path, self.last, self.first_verdicts = path, {}, {}
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            for line in path.read_text().splitlines():
                self._remember(json.loads(line))

    def _remember(self, record):
        self.last[record["suite"], record["name"], record["exporter"]] = record
        if record["exporter"] == "exportsafe" and record["verdict"] in TRIED:
            self.first_verdicts.setdefault((record["suite"], record["name"]), record["verdict"])

    def add(self, record):
        self._remember(record)
        if self.path:
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")

    def verdict(self, suite, name, exporter="exportsafe"):
        return self.last.get((suite, name, exporter), {}).get("verdict")

    def only_stock_is_right(self, suite, name):
        return self.verdict(suite, name) != "right" and self.verdict(suite, name, "stock") == "right"


def faults(results, selected):
    return [
        name
        for suite, names in selected.items()
        for name in names
        if results.verdict(suite, name) == "wrong" or results.only_stock_is_right(suite, name)
    ]


def summary(results, selected):
    lines = []
    for suite, names in selected.items():
        counts = collections.Counter(results.verdict(suite, name) for name in names)
        counts["only stock right"] = sum(results.only_stock_is_right(suite, name) for name in names)
        lines.append(f"{suite}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return "\n".join(lines)


def _first_verdicts(results, suite):
    """Adds new models to the committed record of first verdicts. An old entry never changes."""
    stored = json.loads(FIRST_TRY.read_text())
    verdicts = stored.setdefault(suite, {})
    for (own_suite, name), verdict in results.first_verdicts.items():
        if own_suite == suite:
            verdicts.setdefault(name, verdict)
    FIRST_TRY.write_text(json.dumps(stored, indent=0, sort_keys=True) + "\n")
    return verdicts


def _cause(record):
    return "`" + record["cause"].replace("`", "'").replace("|", "/")[:160] + "`"


def _section(results, suite, names, packages):
    records = {name: results.last[suite, name, "exportsafe"] for name in names}
    tried = [name for name in names if records[name]["verdict"] in TRIED]
    counts = collections.Counter(record["verdict"] for record in records.values())
    first = _first_verdicts(results, suite)
    right_at_first = sum(first[name] == "right" for name in tried)
    figures = {
        "Tried": len(tried),
        "Exported right": counts["right"],
        "Refused": counts["refused"],
        "Tie": counts["tie"],
        "Rounding": counts["rounding"],
        "Wrong": counts["wrong"],
        "Fails to run": counts["fails to run"],
        "Timeout": counts["timeout"],
        "Only stock right": sum(results.only_stock_is_right(suite, name) for name in tried),
        "Right at the first try": f"{right_at_first} ({right_at_first / max(len(tried), 1):.0%})",
    }
    releases = ", ".join(f"{name} {version(name)}" for name in (*packages, "torch", "onnxruntime"))
    parts = [table(list(figures), [map(str, figures.values())]), f"Measured with {releases}."]
    if rows := [
        [
            f"`{name}`",
            records[name]["verdict"],
            results.verdict(suite, name, "stock") or "not run",
            _cause(records[name]),
        ]
        for name in tried
        if records[name]["verdict"] != "right"
    ]:
        parts.append(table(["Not right", "exportsafe", "Stock", "Cause"], rows))
    untried = collections.defaultdict(list)
    for name, record in records.items():
        if record["verdict"] in UNFIT:
            untried[record["verdict"], _cause(record)].append(f"`{name}`")
    if untried:
        rows = [[", ".join(group), verdict, cause] for (verdict, cause), group in sorted(untried.items())]
        parts.append(table([f"Not tried ({len(names) - len(tried)})", "Verdict", "Cause"], rows))
    return "\n\n".join(parts)


def write_docs(path, results, suite, names, packages):
    page, start, end = path.read_text(), f"<!-- {suite} -->", f"<!-- end of {suite} -->"
    if start not in page or end not in page:
        raise SystemExit(f"{path} lacks the markers {start} and {end}")
    section = _section(results, suite, names, packages)
    path.write_text(f"{page.partition(start)[0]}{start}\n\n{section}\n\n{end}{page.partition(end)[2]}")
