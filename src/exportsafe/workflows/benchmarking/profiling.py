"""Finds a graph's slowest nodes with ONNX Runtime's profiler."""

from __future__ import annotations

import contextlib
import json
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from exportsafe.runtime.engines.onnxruntime import OPTIMIZED
from exportsafe.workflows.benchmarking.graphs import Graph
from exportsafe.workflows.benchmarking.origins import Origins
from exportsafe.workflows.benchmarking.results import NodeTime

Node = tuple[str, str]  # the runtime's name for it, and its operator

_MOST_PASSES = 10
_SECONDS = 0.5  # every node of every turn of a loop is recorded, so a long run must stop early
_SUFFIX = "_kernel_time"


def slowest_nodes(graph: Graph, count: int) -> tuple[NodeTime, ...]:
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(graph.profiled(folder)) as profiled:
            end = time.perf_counter() + _SECONDS
            for number in range(_MOST_PASSES):
                if number < 2 or time.perf_counter() < end:
                    profiled.prepare()()
            events = json.loads(
                Path(profiled.session.end_profile()).read_text("utf-8", "replace"), strict=False
            )
        origins = Origins(graph.path, Path(folder, OPTIMIZED))
    passes = own_times(events, graph.calls)
    passes = passes[1:] or passes  # the first allocates memory
    nodes = dict.fromkeys(node for times in passes for node in times)
    medians = Counter({node: statistics.median_low(sum(x.get(node, ())) for x in passes) for node in nodes})
    total = sum(medians.values()) or 1
    found = []
    for (name, op), microseconds in medians.most_common(count):
        origin = origins.of(name, op)
        runs = max(len(times.get((name, op), ())) for times in passes)
        share = microseconds / total
        found.append(
            NodeTime(origin.name, op, microseconds / 1e6, share, runs, origin.source, origin.is_near)
        )
    return tuple(found)


def own_times(events: Iterable[dict[str, Any]], calls: int) -> list[dict[Node, list[int]]]:
    """For each pass, the microseconds of each run of each node, less those of the nodes inside it.

    An event is recorded as it ends, so the nodes of a subgraph come just before their owner.
    """
    passes: dict[int, dict[Node, list[int]]] = defaultdict(lambda: defaultdict(list))
    ended: list[dict[str, Any]] = []
    finished_calls = 0
    for event in events:
        if event["name"] == "model_run":
            finished_calls, ended = finished_calls + 1, []
        elif event["cat"] == "Node" and event["name"].endswith(_SUFFIX):
            own = event["dur"]
            while ended and ended[-1]["ts"] >= event["ts"]:
                own -= ended.pop()["dur"]
            ended.append(event)
            node = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
            passes[finished_calls // calls][node].append(max(own, 0))
    return list(passes.values())
