"""Holding each element of the outputs to a tolerance, with an allowance for rounding noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from passwright._support.errors import CannotCheck
from passwright._verify import regions
from passwright._verify.comparison import NOISE_MARGIN, Tolerance, difference, relative_error
from passwright._verify.precision import Precision, absolute_tolerance, relative_tolerance
from passwright._verify.reference import Case, Reference
from passwright._verify.verification import Different

NOISE_CEILING = 2e-3  # a relative L2 error: noise above this could hide a fault


@dataclasses.dataclass
class ElementwiseCheck:
    """A tolerance that is set by hand replaces all allowances."""

    reference: Reference
    rtol: float | None = None
    atol: float | None = None
    doubt: str | None = None  # why noise may have hidden a fault
    _allowances: dict[str, None] = dataclasses.field(default_factory=dict)

    @property
    def is_by_hand(self) -> bool:
        return (self.rtol, self.atol) != (None, None)

    def tolerance(self, output: str) -> Tolerance:
        precision = self.reference.precision[output]
        rtol = relative_tolerance(precision) if self.rtol is None else self.rtol
        return Tolerance(
            rtol, self.atol or 0.0 if self.is_by_hand else absolute_tolerance(precision)
        )

    def __str__(self) -> str:
        found = sorted({self.tolerance(name).rtol for name in self.reference.precision})
        relative = " or ".join(f"{rtol:g}" for rtol in found)
        absolute = f", plus {self.atol:g}" if self.atol else ""
        plain = f"{relative} of an element's size and that of the small ones around it{absolute}"
        return "; ".join([plain, *self._allowances])

    def check(self, case: Case, actual: Mapping[str, Any], runnable: ir.Model | None) -> None:
        """`runnable` is the second model, if its inner values can be compared with the first's."""
        suspects = {}
        for name, expected in case.expected.items():
            found = difference(
                expected, actual[name], self.tolerance(name), only_finite=case.is_extreme
            )
            if found.is_structural or (found.problem and self.is_by_hand):
                raise Different(f"output {name!r}: {found.problem}", case.feed)
            if found.problem:
                suspects[name] = f"output {name!r}: {found.problem}"
        if suspects:
            self._examine(case, actual, suspects, runnable)

    def passes(self, case: Case, actual: Mapping[str, Any]) -> bool:
        try:
            self.check(case, actual, None)
        except Different:
            return False
        return True

    def _examine(
        self,
        case: Case,
        actual: Mapping[str, Any],
        suspects: dict[str, str],
        runnable: ir.Model | None,
    ) -> None:
        """For outputs beyond the tolerance, find out whether the model magnifies rounding."""
        is_quantized = all(Precision.QUANTIZED in self.reference.precision[n] for n in suspects)
        if is_quantized and self._agrees_by_region(case, runnable):
            return
        noisy = self.reference.noisy_outputs(case)
        for name, problem in suspects.items():
            expected, tolerance = case.expected[name], self.tolerance(name)
            others = [each[name] for each in noisy]
            if difference(
                expected, actual[name], tolerance, others, only_finite=case.is_extreme
            ).problem:
                raise Different(problem, case.feed)
            self._allow(f"up to {NOISE_MARGIN} times the first model's own rounding noise")
            ceiling = max(NOISE_CEILING, tolerance.rtol)
            if relative_error(expected, actual[name]) > ceiling and not case.is_extreme:
                if not is_quantized and self._agrees_by_region(case, runnable):
                    return
                self.doubt = f"rounding alone changes the first model too much to judge {problem}"

    def _agrees_by_region(self, case: Case, runnable: ir.Model | None) -> bool:
        """False if that cannot be told."""
        reference = self.reference
        if runnable is None:
            return False
        try:
            problem = regions.first_difference(
                reference.runnable, runnable, reference.backend, case.feed
            )
        except CannotCheck:
            return False
        if problem:
            raise Different(problem, case.feed)
        self._allow("compared region by region, since the model magnifies rounding")
        return True

    def _allow(self, what: str) -> None:
        self._allowances[what] = None
