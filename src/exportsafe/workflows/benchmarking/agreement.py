"""Compares the results of each side of a benchmark with the first one's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from exportsafe.checking.comparison import Comparison, at_precision_of, layout_fault, relative_error
from exportsafe.checking.tolerance import Tolerance
from exportsafe.runtime.binding import Output
from exportsafe.structure import Path


class DisagreementError(ValueError):
    """The rewrite does not compute what the original does."""


@dataclass(frozen=True)
class Result:
    """One call's outputs. Where known, their `paths` in the model's result and their `names` in a file."""

    outputs: list[Output]
    paths: Sequence[Path] = ()
    names: Sequence[str] = ()

    def in_order_of(self, other: Result) -> list[Output]:
        for own, wanted in ((self.paths, other.paths), (self.names, other.names)):
            if len(own) == len(self.outputs) and set(own) == set(wanted):
                by_key: dict[object, Output] = dict(zip(own, self.outputs, strict=True))
                return [by_key[key] for key in wanted]
        return self.outputs


class Difference(NamedTuple):
    error: float = 0.0
    relative_error: float = 0.0


def difference(
    original: Sequence[Result],
    other: Sequence[Result],
    subject: str,
    tolerance: Tolerance | None,
    is_reduced: bool,
) -> Difference:
    """`is_reduced` says that a side is a quantized or float16 file: only a tolerance then binds its values.

    Raises:
        DisagreementError: they differ too much. Its message starts with `subject`.
    """
    error = relative = 0.0
    for number, (wanted, result) in enumerate(zip(original, other, strict=True)):
        prefix, given = f"{subject} on input {number}", result.in_order_of(wanted)
        if len(wanted.outputs) != len(given):
            raise DisagreementError(f"{prefix}: it gives {len(given)} outputs, not {len(wanted.outputs)}")
        for index, (want, got) in enumerate(zip(wanted.outputs, given, strict=True)):
            output = f"output {wanted.names[index]!r}" if wanted.names else f"output {index}"
            if tolerance or is_reduced:
                got = replace(got, value=at_precision_of(want.value, got.value))
                want = replace(want, value=at_precision_of(got.value, want.value))
            if layout_fault(got.value, want):
                shown = [f"{x.value.dtype}{list(x.value.shape)}" for x in (got, want)]
                raise DisagreementError(f"{prefix}: {output} is {shown[0]}, not {shown[1]}")
            comparison = Comparison(got.value, want, coarse=False, approximated=True, given=tolerance)
            if not comparison.agrees and (tolerance or not is_reduced):
                beyond = f", beyond {tolerance}" if tolerance else ""
                raise DisagreementError(f"{prefix}: {output} is off by up to {comparison.worst:.3g}{beyond}")
            error = max(error, comparison.worst)
            relative = max(relative, relative_error(comparison.worst, want.value))
    return Difference(error, relative)
