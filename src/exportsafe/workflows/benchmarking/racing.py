"""Times contenders in turns, so that a change in the machine's load hits all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Prepares a pass over the inputs, so that copying them is not timed.
Contender = Callable[[], Callable[[], Any]]
Clock = Callable[[], float]

_TURN_SECONDS = 0.01


def _turn(contender: Contender, clock: Clock) -> float:
    """The median of as many passes as fit in one turn."""
    times: list[float] = []
    end = clock() + _TURN_SECONDS
    while not times or clock() < end:
        run = contender()
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times)


def race(
    contenders: Mapping[str, Contender], rounds: int, seconds: float = 0, clock: Clock = time.perf_counter
) -> dict[str, list[float]]:
    """Each contender's time in each round. They take turns for at least so many rounds and seconds."""
    order = list(contenders)
    for name in order:  # to warm up
        _turn(contenders[name], clock)
    times: dict[str, list[float]] = {name: [] for name in order}
    end = clock() + seconds
    while rounds > 0 or clock() < end:
        order.reverse()
        for name in order:
            times[name].append(_turn(contenders[name], clock))
        rounds -= 1
    return times


def ratio(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """The quartiles of the ratio, taken round by round so that a change in load cancels out."""
    return statistics.quantiles([a / b for a, b in zip(above, below, strict=True)], n=4, method="inclusive")
