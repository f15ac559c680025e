"""Decides whether a difference is the graph's fault, or something that the model leaves open."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch

from exportsafe.checking import operators
from exportsafe.checking.comparison import Comparison, at_precision_of, distance, layout_fault
from exportsafe.checking.perturbation import (
    NOISE,
    ROUNDING,
    SIGN_OR_ORDER,
    UNINITIALISED,
    ChoicesOnly,
    Perturbation,
)
from exportsafe.checking.quantized_perturbation import QUANTIZATION, QuantizedPerturbation
from exportsafe.checking.reference import EagerRun, Reference
from exportsafe.checking.tolerance import Tolerance
from exportsafe.runtime.binding import BoundCall, Output

_SEEDS = 16
_REDRAWS = 6


@dataclass(frozen=True)
class Verdict:
    """`fault` says how an output is wrong; `caveat` says what about it could not be compared."""

    error: float = 0.0
    fault: str | None = None
    caveat: str | None = None


@dataclass
class Judge:
    """Judges the outputs of the last of `calls`. Further runs are made only when something differs.

    Attributes:
        generated: the inputs are a variation, not the user's own.
        random: the eager run drew random numbers.
        unstable: the exporter's reasons why outputs are unique only up to sign or order.
        rerun: gives the graph's outputs for the same calls once more.
        tolerance: the user's own. It says all about rounding, so rounding excuses nothing beyond it.
    """

    reference: Reference
    calls: Sequence[BoundCall]
    example: BoundCall
    generated: bool
    random: bool
    unstable: Sequence[str]
    rerun: Callable[[], list[torch.Tensor]]
    tolerance: Tolerance | None = None
    _reseeded: list[EagerRun] = field(default_factory=list)
    _perturbed: list[tuple[list[Output] | None, Perturbation]] = field(default_factory=list)
    _unrounded: list[tuple[list[Output] | None, Perturbation]] = field(default_factory=list)

    def held_to(self, tolerance: Tolerance) -> Judge:
        """The judges that this gives share their further runs."""
        return replace(self, tolerance=tolerance, _perturbed=self._unrounded)

    def _compare(self, got: torch.Tensor, want: Output, approximated: bool = False) -> Comparison:
        return Comparison(got, want, self.generated, approximated, self.tolerance)

    def count_is_open(self, want: Sequence[Output]) -> bool:
        """Whether chance or rounding decides how many outputs there are."""
        if self.random and any(len(other) != len(want) for other in self._reseeded_results()):
            return True
        return any(len(other) != len(want) for other in self._perturbed_results()) or self._overflows()

    def verdict(self, index: int, got: torch.Tensor, want: Output) -> Verdict:
        fault = layout_fault(got, want)
        if fault and self.generated and not got.numel() and not want.value.numel():
            return Verdict(caveat=f"is empty as it should be, but {fault}")  # torch.tensor([]) is float32
        if fault and got.shape == want.value.shape:
            return Verdict(torch.inf, fault)
        comparison = None if fault else self._compare(got, want)
        if comparison is not None and not comparison.agrees and not self.generated:
            approximated = any(map(operators.is_approximated, self.reference.usage.names))
            comparison = self._compare(got, want, approximated)
        if comparison is not None and comparison.agrees:
            return Verdict(comparison.worst)
        caveat = self._chance(index, got, want) or self._freedom(index, got, want, comparison)
        if caveat is None and (self._overflows() or self._only_eager_has_nan(got, want)):
            caveat = "was not compared on a variation that makes eager itself compute NaN or infinity"
        if caveat is not None:
            return Verdict(caveat=caveat)
        if comparison is None:
            return Verdict(torch.inf, fault)
        return Verdict(comparison.worst, comparison.describe())

    def _chance(self, index: int, got: torch.Tensor, want: Output) -> str | None:
        if not self.random:
            return None
        for outputs in self._reseeded_results():
            if index >= len(outputs) or outputs[index].value.shape != want.value.shape:
                return "has a random shape, so only its dtype was compared"
            if got.shape == want.value.shape and distance(outputs[index].value, want.value).any():
                return "is random, so only its shape and dtype were compared"
        for _ in range(_REDRAWS):  # the graph may have drawn a rare outcome that eager did not
            again = self.rerun()[index]
            again = at_precision_of(want.value, again) if self.tolerance else again
            if not layout_fault(again, want) and self._compare(again, want).agrees:
                return "is random, and agreed on another draw"
        return None

    def _freedom(
        self, index: int, got: torch.Tensor, want: Output, comparison: Comparison | None
    ) -> str | None:
        others: list[torch.Tensor] = []
        for outputs in self._perturbed_results():
            if index >= len(outputs) or outputs[index].value.shape != want.value.shape:
                return f"was not compared where its shape depends on {self._causes()}"
            others.append(outputs[index].value)
            if comparison is None:
                continue
            if SIGN_OR_ORDER in self._freedoms() and not comparison.is_steady(others):
                if caveat := self._up_to_sign_or_order(got, want, others):
                    return caveat
            elif not self._unexplained(comparison, others):
                return f"was compared loosely where eager's own values depend on {self._causes()}"
        hidden = self.unstable and SIGN_OR_ORDER not in self._freedoms() and self._has_opaque_operators()
        if comparison is not None and hidden:
            return f"is unique only up to sign or order ({', '.join(self.unstable)}), and was not compared"
        return None

    def _unexplained(self, comparison: Comparison, others: list[torch.Tensor]) -> bool:
        if QUANTIZATION in self._freedoms():
            return comparison.unexplained_by_steps(others)
        return comparison.unexplained(others)

    def _up_to_sign_or_order(self, got: torch.Tensor, want: Output, others: list[torch.Tensor]) -> str | None:
        def magnitudes(x: torch.Tensor) -> torch.Tensor:
            return x.norm(dim=-1) if want.is_complex else x.abs() if x.is_floating_point() else x

        views = {"sign": magnitudes, "order": lambda x: magnitudes(x).flatten().sort().values}
        for name, view in views.items():
            comparison = self._compare(view(got), Output(view(want.value)))
            viewed = [view(other) for other in others]
            if comparison.is_steady(viewed):
                return None if comparison.unexplained(viewed) else f"was compared only up to {name}"
        return "depends on signs or an order that torch leaves open, so its values were not compared"

    def _reseeded_results(self) -> Iterator[list[Output]]:
        for seed in range(_SEEDS):
            if seed == len(self._reseeded):
                self._reseeded.append(self.reference.run_limited(self.calls, seed=seed))
            if self._reseeded[seed].error is None:
                yield self._reseeded[seed].results[-1]

    def _perturbed_results(self) -> Iterator[list[Output]]:
        for number in range(len(NOISE) if self.reference.watchable else 0):
            if number == len(self._perturbed):
                self._perturbed.append(self._perturb(self.calls, number))
            if (outputs := self._perturbed[number][0]) is not None:
                yield outputs

    def _perturb(self, calls: Sequence[BoundCall], number: int) -> tuple[list[Output] | None, Perturbation]:
        mode = (ChoicesOnly if self.tolerance else QuantizedPerturbation)(number, self.generated)
        run = self.reference.run_limited(calls, lambda: mode)
        return (run.results[-1] if run.error is None else None), mode

    def _freedoms(self) -> set[str]:
        return {freedom for _, mode in self._perturbed for freedom in mode.freedoms}

    def _causes(self) -> str:
        causes = sorted(self._freedoms())
        if any("empty" in name for name in self.reference.usage.names):
            causes.append(UNINITIALISED)
        return " or ".join(causes if self.tolerance and causes else [*causes, ROUNDING])

    def _has_opaque_operators(self) -> bool:
        """Whether a decomposition can have run without being seen."""
        return not self.reference.watchable or self.reference.usage.custom_operators

    def _only_eager_has_nan(self, got: torch.Tensor, want: Output) -> bool:
        """Eager's fused kernels give NaN for some inputs that the same formula, written out, does not."""
        if not (self.generated and got.shape == want.value.shape and got.is_floating_point()):
            return False
        undefined = want.value.isnan()
        return bool(undefined.any()) and self._compare(got.masked_fill(undefined, torch.nan), want).agrees

    def _overflows(self) -> bool:
        """Whether a variation left the model's domain, as a negative number under a root does."""
        if not self.generated or not self._perturbed:
            return False
        always = set.intersection(*(mode.overflows for _, mode in self._perturbed))
        return bool(always and always - self._perturb([self.example], 0)[1].overflows)
