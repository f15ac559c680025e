"""What a benchmark found."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

from exportsafe.runtime.report import null_unless_finite, table


@dataclass(frozen=True)
class Timing:
    """Median seconds for one pass over the inputs, or the reason why a side could not be timed.

    `speedup` is the median over the rounds of original / rewrite, and `spread` its quartiles.
    """

    original: float | str
    rewrite: float | str
    speedup: float | None = None
    spread: tuple[float, float] | None = None


@dataclass(frozen=True)
class NodeTime:
    """What one node takes in a pass over the inputs, without the nodes of its subgraphs.

    Attributes:
        name: its name in the file, or the runtime's for a node that the runtime has added.
        op: the operator that ran, which may be a fusion of several.
        share: of the time of all nodes.
        source: "file.py:12", or None if the file does not say.
        is_near: the node has no line of its own, and `source` is a neighbour's.
    """

    name: str
    op: str
    seconds: float
    share: float
    calls: int
    source: str | None
    is_near: bool


@dataclass(frozen=True)
class Entry:
    """One model or file, beside the first.

    Attributes:
        seconds, speedup, spread: of its graph, as in `Timing`.
        eager: a model's seconds in PyTorch.
        size: a file's bytes, with its external weights.
        error, relative_error: the worst among its outputs, as in a verification's report.
    """

    name: str
    seconds: float | str
    speedup: float | None
    spread: tuple[float, float] | None
    eager: float | None
    size: int | None
    error: float
    relative_error: float
    slowest: tuple[NodeTime, ...]


@dataclass(frozen=True, repr=False)
class Benchmark:
    """`entries` has every model and file, in order; `eager` and `onnxruntime` are about the first two."""

    eager: Timing
    onnxruntime: Timing  # of the graphs, whichever runtime ran them
    runtime: str = "ONNX Runtime"
    entries: tuple[Entry, ...] = ()
    atol: float | None = None
    rtol: float | None = None

    def to_json(self) -> str:
        """An error that is infinite, which JSON cannot hold, is null."""
        data = dataclasses.asdict(self)
        for entry in data["entries"]:
            null_unless_finite(entry, "error", "relative_error")
        return json.dumps(data, indent=2)

    def __repr__(self) -> str:
        is_pair = len(self.entries) in (0, 2) and all(entry.size is None for entry in self.entries)
        lines = self._pair() if is_pair else self._entries()
        if self.atol is not None and self.entries[1:]:
            worst = max(entry.error for entry in self.entries)
            lines.append(f"The worst error, {worst:.2g}, is within atol={self.atol:g}, rtol={self.rtol:g}.")
        for entry in self.entries:
            lines += ["", f"Slowest nodes of {entry.name}:", _nodes(entry.slowest)] if entry.slowest else []
        return "\n".join(lines)

    def _pair(self) -> list[str]:
        rows, reasons = [["", "original", "rewrite", "speedup (quartiles)"]], []
        for name, timing in (("eager", self.eager), (self.runtime, self.onnxruntime)):
            sides = {"original": timing.original, "rewrite": timing.rewrite}
            rows.append([name, *map(_time, sides.values()), _speedup(timing)])
            reasons += [f"The {side} {x}" for side, x in sides.items() if isinstance(x, str)]
        return [table(rows), *reasons]

    def _entries(self) -> list[str]:
        entries, others = self.entries, self.entries[1:]
        columns = {
            "": [entry.name for entry in entries],
            "size": [_size(entry.size) for entry in entries],
            "eager": ["" if entry.eager is None else _time(entry.eager) for entry in entries],
            self.runtime: [_time(entry.seconds) for entry in entries],
            "speedup (quartiles)": [_speedup(entry) for entry in entries],
            "worst error": ["", *(f"{entry.error:.2g}" for entry in others)],
            "relative": ["", *(f"{entry.relative_error:.2g}" for entry in others)],
        }
        rows = list(zip(*([title, *cells] for title, cells in columns.items() if any(cells)), strict=True))
        return [table(rows), *(f"The {x.name} {x.seconds}" for x in entries if isinstance(x.seconds, str))]


def _time(seconds: float | str) -> str:
    if isinstance(seconds, str):
        return seconds.partition(":")[0]
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _speedup(timing: Timing | Entry) -> str:
    spread = timing.spread
    return f"{timing.speedup:.2f}x ({spread[0]:.2f}-{spread[1]:.2f})" if spread else ""


def _size(size: int | None) -> str:
    if size is None:
        return ""
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _nodes(nodes: tuple[NodeTime, ...]) -> str:
    rows = [("time", "share", "calls", "operator", "source", "node")]
    for node in nodes:
        source = f"near {node.source}" if node.is_near else node.source or "-"
        name = node.name.replace(f" ({node.source})", "")
        rows.append((_time(node.seconds), f"{node.share:.1%}", str(node.calls), node.op, source, name))
    return table(rows)
