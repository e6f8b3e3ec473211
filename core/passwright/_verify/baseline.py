"""One model's outputs, against which others are judged."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import walk
from passwright._support.errors import UsageError, one_line, suggest
from passwright._verify.comparison import Difference, Tolerance, coarseness, difference
from passwright._verify.feeds import FeedMaker, FeedSource, read_feed
from passwright._verify.interface import interface_change
from passwright._verify.runnable import random_nodes, runnable
from passwright._verify.session import CannotCheck, Feed, Session, onnxruntime
from passwright._verify.verification import Verification

_ENOUGH_FEEDS = 3
_NOISE_MARGIN = 20  # times the first model's disagreement with itself
_NOISE_CEILING = 4e-3  # of an output's largest element: noise above this hides real faults
_HELP = "give inputs that suit the model with --feed FILE.npz, or sizes with --dim NAME=N"


class Baseline:
    def __init__(
        self,
        model: ir.Model,
        operators: Sequence[Operator],
        feeds: Iterable[FeedSource] = (),
        dims: Mapping[str, int] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
        *,
        former_inputs: Iterable[str | None] = (),
        any_float: bool = False,
    ) -> None:
        self._model, self._operators, self._any_float = model, operators, any_float
        self._tolerance = Tolerance(rtol, atol or 0.0)
        self._by_default = rtol is None and atol is None
        self._random = [node.outputs[0].name or "" for node in random_nodes(model)]
        self._maker = FeedMaker(model, dims or {}, seed)
        self._given = [
            read_feed(feed)
            for feed in ([feeds] if isinstance(feeds, Mapping | str | os.PathLike) else feeds)
        ]
        known = {*(value.name or "" for value in model.graph.inputs), *filter(None, former_inputs)}
        for name in {name for feed in self._given for name in feed} - known:
            raise UsageError(f"the feed has {name!r}, which is no input{suggest(name, known)}")
        self._noise: dict[int, list[dict[str, Any]]] = {}

    @functools.cached_property
    def _runnable(self) -> ir.Model:
        return runnable(self._model, self._operators, self._random)

    @functools.cached_property
    def _cases(self) -> list[tuple[Feed, dict[str, Any]]]:
        onnxruntime()
        try:
            session = Session(self._runnable)
        except Exception as error:
            raise CannotCheck(
                f"onnxruntime cannot load the first model: {one_line(error)}"
            ) from None
        cases: list[tuple[Feed, dict[str, Any]]] = []
        failure, useful = "", 0
        for feed in (
            map(self._maker.completed, self._given) if self._given else self._maker.generated()
        ):
            try:
                outputs = session.run(feed)
            except Exception as error:
                failure = failure or one_line(error, 250)
                continue
            cases.append((feed, outputs))
            useful += all(difference(o, o, self._tolerance).informative for o in outputs.values())
            if useful == _ENOUGH_FEEDS and not self._given:
                break
        if not cases:
            raise CannotCheck(f"the first model rejects the inputs ({failure}); {_HELP}")
        return cases

    def judge(self, other: ir.Model) -> Verification:
        if change := interface_change(self._model, other, any_float=self._any_float):
            return Verification("different", change)
        try:
            return self._compare(other, self._cases)
        except CannotCheck as error:
            return Verification("could not check", str(error))

    def _compare(
        self, other: ir.Model, cases: Sequence[tuple[Feed, dict[str, Any]]]
    ) -> Verification:
        coarse = max(coarseness(self._model), coarseness(other))
        tolerance = dataclasses.replace(self._tolerance, coarse=coarse)
        try:
            session = Session(runnable(other, self._operators, self._random))
        except CannotCheck:
            raise
        except Exception as error:
            reason = f"onnxruntime cannot load the second model: {one_line(error)}"
            if self._is_beyond_the_runtime(other, reason):
                hint = "; a pack declares operators in its hook passwright_operators"
                raise CannotCheck(reason + hint * ("not a registered" in reason)) from None
            return Verification("different", reason, feed=cases[0][0])
        errors: dict[str, float] = {}
        confirmed: set[str] = set()
        doubt = None
        for index, (feed, expected) in enumerate(cases):
            try:
                actual = session.run(feed)
            except Exception as error:
                reason = f"the second model fails on inputs that the first takes: {one_line(error)}"
                return Verification("different", reason, errors, feed)
            found = {name: difference(expected[name], actual[name], tolerance) for name in expected}
            errors |= {name: max(errors.get(name, 0.0), d.error) for name, d in found.items()}
            for name, each in found.items():
                if each.problem and not self._is_noise(index, name, each, tolerance):
                    return Verification(
                        "different", f"output {name!r}: {each.problem}", errors, feed
                    )
                if each.problem and each.error > _NOISE_CEILING * each.size:
                    doubt = f"rounding alone changes output {name!r} too much ({each.problem})"
                elif each.informative:
                    confirmed.add(name)
        if doubt:
            return Verification("could not check", f"{doubt}; {_HELP}, or set --rtol", errors)
        if unseen := next((name for name in errors if name not in confirmed), None):
            return Verification("could not check", f"output {unseen!r} is all NaN; {_HELP}", errors)
        if self._maker.has_choices and all(
            map(_is_empty, (o for _, case in cases for o in case.values()))
        ):
            return Verification("could not check", f"every output is empty; {_HELP}", errors)
        return Verification(
            "equal", f"on {len(cases)} set{'s' * (len(cases) > 1)} of inputs", errors
        )

    def _is_beyond_the_runtime(self, other: ir.Model, reason: str) -> bool:
        """A newer opset or a vendor's operator may lack a kernel with no fault in the model."""
        if "is not a registered function/op" in reason:
            return any(n.domain and f"{n.domain}:{n.op_type}" in reason for n in walk.nodes(other))
        moved = other.opset_imports.get("") != self._model.opset_imports.get("")
        return moved and ("NOT_IMPLEMENTED" in reason or "pset" in reason or "IR version" in reason)

    def _is_noise(self, index: int, name: str, found: Difference, tolerance: Tolerance) -> bool:
        """Whether the first model differs from itself about as much, when rounded otherwise."""
        if not self._by_default:
            return False
        if index not in self._noise:
            feed = self._cases[index][0]
            step = 1 + (tolerance.coarse / 40 or 2**-22)
            nudged = {
                key: np.asarray(data * step, data.dtype) if _is_floats(data) else data
                for key, data in feed.items()
            }
            try:
                session = Session(self._runnable, optimized=True)
                others = [session.run(feed), session.run(nudged)]
            except Exception:
                others = []
            self._noise[index] = others
        expected = self._cases[index][1][name]
        noises = [difference(expected, other[name], tolerance) for other in self._noise[index]]
        return any(n.error > 0 and found.excess <= _NOISE_MARGIN * n.excess for n in noises)


def _is_empty(data: Any) -> bool:
    return isinstance(data, np.ndarray) and not data.size


def _is_floats(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"
