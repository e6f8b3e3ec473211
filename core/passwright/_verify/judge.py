"""The verdict on a model, against a reference.

The first check is exact: onnxruntime runs each node as it is written, which finds the faults of
passes. The second loads the model as a user would, with the defaults of the runtime that it is for.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import onnx_ir as ir

from passwright._inputs.search import HELP
from passwright._ir import walk
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Feed, RuntimeFailure, Unavailable, Unsupported
from passwright._support.errors import CannotCheck, some_of
from passwright._verify.deployment import check_as_deployed
from passwright._verify.elementwise import ElementwiseCheck
from passwright._verify.hearing import Hearing
from passwright._verify.interface import interface_change
from passwright._verify.reference import Reference
from passwright._verify.verification import Different, Verification


@dataclasses.dataclass
class Judge:
    """`interface` is the model whose inputs and outputs the judged ones must have.

    Without a `backend`, it makes only the exact check.
    """

    reference: Reference
    interface: ir.Model | None
    backend: Backend | None
    rtol: float | None = None
    atol: float | None = None
    any_float: bool = False  # whether float types may differ in the interface

    def verdict(
        self, model: ir.Model, error_bound: float = 0.0, only: Feed | None = None
    ) -> Verification:
        """`error_bound` is what lossy passes have declared. `only` picks one earlier feed."""
        if self.interface is not None and (
            change := interface_change(self.interface, model, any_float=self.any_float)
        ):
            return Verification("different", change)
        elementwise = ElementwiseCheck(self.reference, self.rtol, self.atol)
        hearing = Hearing(model, elementwise, error_bound, only)
        try:
            place = self._check(hearing) if any(hearing.cases(extreme=True)) else ""
        except Different as fault:
            found = Verification("different", str(fault), feed=fault.feed)
        except CannotCheck as error:
            found = Verification("could not check", str(error))
        else:
            found = Verification("equal", f"{self._inputs_of(hearing)} {place}".strip())
        if not (trials := [trial for trial in hearing.trials if trial.count]):
            return found
        is_exact = found and self._is_for_reference
        return dataclasses.replace(
            found,
            errors=trials[0 if is_exact else -1].errors,
            tolerance=str(hearing.tolerance),
            not_exercised=[] if found.verdict == "different" else self.reference.coverage.gaps(),
        )

    @property
    def _is_for_reference(self) -> bool:
        return self.backend is None or self.backend.is_reference

    def _check(self, hearing: Hearing) -> str:
        """Returns where the model was right."""
        exact, place = self.reference.backend, ""
        # A model for another runtime may hold what only that one has.
        lenient = contextlib.suppress(RuntimeFailure)
        with _loading(hearing, exact) if self._is_for_reference else lenient:
            hearing.compare(hearing.trial(exact, optimize=False), extreme=True)
        if not self._is_for_reference:
            hearing.elementwise.doubt = None  # that runtime may yet show the model to be right
        if self.backend is not None and any(hearing.cases()):
            with _loading(hearing, self.backend):
                place = check_as_deployed(hearing, self.backend)
        if doubt := hearing.elementwise.doubt:
            raise CannotCheck(f"{doubt}; {HELP}, or set --rtol")
        if why := self.reference.coverage.why_useless():
            raise CannotCheck(f"{why}; {HELP}")
        return place

    def _inputs_of(self, hearing: Hearing) -> str:
        counts = [trial.count for trial in hearing.trials]
        count = max(counts if self._is_for_reference else counts[1:] or counts, default=0)
        made_up = some_of([repr(name) for name in self.reference.made_up])
        note = f" (with {made_up} generated, which the samples lack)" if made_up else ""
        return f"on {count} set{'s' * (count > 1)} of inputs{note}"


@contextlib.contextmanager
def _loading(hearing: Hearing, backend: Backend) -> Iterator[None]:
    """What it means if the model does not load."""
    try:
        yield
    except Unavailable as error:
        raise CannotCheck(str(error)) from None
    except RuntimeFailure as error:
        reason = f"{backend} cannot load the second model: {error}"
        models = hearing.model, hearing.reference.model
        ours, theirs = ({node.domain for node in walk.nodes(each)} for each in models)
        new_domains = ours - theirs - {""}
        # Another opset or a vendor's operator may lack a kernel with no fault in the model.
        is_for_elsewhere = new_domains or len({each.opset_imports.get("") for each in models}) > 1
        if backend.is_reference and isinstance(error, Unsupported) and is_for_elsewhere:
            hint = "; a pack declares operators in its hook passwright_operators"
            raise CannotCheck(reason + (hint if new_domains else "")) from None
        raise Different(reason, next(hearing.cases(extreme=True)).feed) from None
