"""The runs of one model in one runtime, on the inputs of a reference."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.unspecified import UNSPECIFIED
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Feed, Placement, RuntimeFailure
from passwright._runtime.session import Session
from passwright._verify import onnxruntime_fixups
from passwright._verify.comparison import largest_error
from passwright._verify.deviation import Deviation
from passwright._verify.error_measure import Part
from passwright._verify.precision import Precision
from passwright._verify.reference import Case, Reference
from passwright._verify.verification import Different

Outputs = Mapping[str, Any]


class Trial:
    """It raises `RuntimeFailure` if the model does not load, and `Different` if a run fails."""

    def __init__(
        self, reference: Reference, model: ir.Model, backend: Backend, *, optimize: bool
    ) -> None:
        self._reference, self._backend, self._optimize = reference, backend, optimize
        self._unspecified: Mapping[str, str] = model.graph.meta.get(UNSPECIFIED, {})
        self._is_exact = backend.is_exact and not optimize
        self._runnable = reference.prepared(model, backend, exact=self._is_exact)
        has_halves = any(Precision.HALF in each for each in reference.precision.values())
        if self._is_exact and not has_halves:
            onnxruntime_fixups.round_to_half(self._runnable)
        self.errors: dict[str, float] = {}
        """The largest absolute one in each output."""
        self.count = 0
        self.placement = Placement()

    @property
    def comparable(self) -> ir.Model | None:
        """The model that runs, if its inner values should be those of the first."""
        return self._runnable if self._is_exact and not self._unspecified else None

    @contextlib.contextmanager
    def loaded(self) -> Iterator[Callable[[Case], Outputs]]:
        """A function from a case to the model's outputs for it."""
        with self._session(self._runnable) as session:
            yield lambda case: self._run(session, case, case.feed)

    def deviations(self, cases: Iterable[Case]) -> dict[Part, Deviation]:
        """The error in each part of the outputs, over all the cases."""
        candidate = self._reference.measure.candidate(self._runnable)
        total: dict[Part, Deviation] = collections.defaultdict(Deviation)
        with self._session(candidate.model) as session:
            for case in cases:
                expected = self._reference.measured(case)
                actual = self._run(session, case, candidate.feed(case.feed, expected))
                for part, deviation in candidate.compare(expected, actual).items():
                    total[part] += deviation
        return total

    def _session(self, model: ir.Model) -> Session:
        session = Session(model, self._backend, optimize=self._optimize)
        self.placement, self.count = session.placement, 0
        return session

    def _run(self, session: Session, case: Case, feed: Feed) -> Outputs:
        try:
            actual = session.run(feed)
        except RuntimeFailure as error:
            reason = f"in {self._backend}, the second model fails on inputs that the first takes"
            raise Different(f"{reason}: {error}", case.feed) from None
        self.count += 1
        for name, expected in case.expected.items():
            if name not in actual:
                raise Different(f"output {name!r} is missing", case.feed)
            if (mask := self._unspecified.get(name, "")) in case.feed:
                actual[name] = _without_unspecified(expected, actual[name], case.feed[mask])
            self.errors[name] = max(
                self.errors.get(name, 0.0), largest_error(expected, actual[name])
            )
        return actual


def _without_unspecified(expected: Any, actual: Any, mask: Any) -> Any:
    """Where the mask is 0, any finite value is as good as the expected one."""
    if np.shape(actual) != np.shape(expected) or np.shape(actual)[: np.ndim(mask)] != np.shape(
        mask
    ):
        return actual
    is_hidden = np.reshape(mask == 0, np.shape(mask) + (1,) * (np.ndim(actual) - np.ndim(mask)))
    return np.where(is_hidden & np.isfinite(actual), expected, actual).astype(actual.dtype)
