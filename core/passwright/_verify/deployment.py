"""The second check: the model is loaded as a user would load it, with its runtime's defaults."""

from __future__ import annotations

import contextlib
import itertools

from passwright._runtime.backend import Backend
from passwright._runtime.runtime import RuntimeFailure
from passwright._verify.comparison import difference, relative_error
from passwright._verify.elementwise import ElementwiseCheck
from passwright._verify.hearing import Hearing, excess, worst
from passwright._verify.reference import Case
from passwright._verify.trial import Outputs, Trial
from passwright._verify.verification import Different

_DEVICE_ERROR = {"float16": 0.03, "bfloat16": 0.05}  # relative, in L2, over a whole model
_TIMES_ORIGINAL = 2  # two roundings of one model are about this far apart, if both are fair
_USELESS = 0.25  # from this error on, the original gives nothing to be held to
_GENERATED_CASES = 2  # that run again, where onnxruntime's CPU has run them all already


def check_as_deployed(hearing: Hearing, backend: Backend) -> str:
    """Raise `Different`, or else say where and with which settings the model was right."""
    trial = hearing.trial(backend, optimize=True)
    if backend.is_reference:
        _check_optimized(hearing, trial, backend)
        return str(trial.placement)
    if hearing.compare(trial):
        return f"in {backend} {trial.placement}".strip()
    return _check_half_precision(hearing, trial, backend)


def _check_optimized(hearing: Hearing, trial: Trial, backend: Backend) -> None:
    """The graph is right, so all that is left to go wrong are onnxruntime's own rewrites."""
    try:
        if hearing.bound:
            hearing.compare(trial)
        elif suspects := _suspects(hearing, trial):
            _hold_to_original(hearing, suspects, backend)
    except Different as found:
        place = "with onnxruntime's default optimizations, but not without them"
        raise Different(f"{place}, {found}", found.feed) from None


def _suspects(hearing: Hearing, trial: Trial) -> list[tuple[Case, Outputs]]:
    """Those rewrites round otherwise, so a tolerance by hand can only be the wider one here."""
    checks = [ElementwiseCheck(hearing.reference)]
    checks += [hearing.elementwise] if hearing.elementwise.is_by_hand else []
    limit = None if hearing.reference.has_samples else _GENERATED_CASES
    with trial.loaded() as run:
        results = ((case, run(case)) for case in itertools.islice(hearing.cases(), limit))
        return [each for each in results if not any(check.passes(*each) for check in checks)]


def _hold_to_original(
    hearing: Hearing, suspects: list[tuple[Case, Outputs]], backend: Backend
) -> None:
    reference = hearing.reference
    tolerance = ElementwiseCheck(reference).tolerance
    with Trial(reference, reference.model, backend, optimize=True).loaded() as run_original:
        for case, ours in suspects:
            theirs = run_original(case)
            for name, exact in case.expected.items():
                own_error = relative_error(exact, theirs[name])
                is_fair = relative_error(exact, ours[name]) <= _TIMES_ORIGINAL * own_error
                problem = difference(theirs[name], ours[name], tolerance(name)).problem
                if problem and not (is_fair and own_error < _USELESS):
                    raise Different(f"output {name!r}: {problem}", case.feed)


def _check_half_precision(hearing: Hearing, trial: Trial, backend: Backend) -> str:
    """If a setting makes the runtime compute in float32, the model must also be right with it."""
    strict = None if backend.is_onnxruntime else hearing.trial(backend, optimize=False)
    if strict is not None and not hearing.compare(strict):
        strict = None
    found, placement = trial.deviations(hearing.cases()), trial.placement
    bound, wider, beside = hearing.bound + _DEVICE_ERROR[placement.dtype], {}, ""
    if excess(found, bound):
        with contextlib.suppress(RuntimeFailure, Different):  # the original may not run there
            original = Trial(hearing.reference, hearing.reference.model, backend, optimize=True)
            theirs = original.deviations(hearing.cases())
            if strict is not None or worst(theirs) < _USELESS:
                wider = {part: _TIMES_ORIGINAL * each.error for part, each in theirs.items()}
                beside = f", and the first model's is {worst(theirs):.3g}"
    if strict is None:
        hearing.tolerance = f"a relative L2 error of {bound:.3g}, for {placement.dtype}"
    if problem := excess(found, bound, wider):
        raise Different(f"in {backend} {placement}, {problem}{beside}", next(hearing.cases()).feed)
    error = f"where the relative L2 error is {worst(found):.3g}{beside}"
    if strict is None:
        return f"in {backend} {placement}, {error}"
    return f"in {backend} {strict.placement}; with its defaults it runs {placement}, {error}"
