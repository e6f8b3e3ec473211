"""Whether a rewritten model still gives what the generated one does, in onnxruntime."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

from passwright._analysis.custom_ops import Operator
from passwright._check.instance import Instance
from passwright._io import protos
from passwright._io.checking import problem_with
from passwright._ir.traits import Trait, known_traits
from passwright._runtime.backend import Backend
from passwright._runtime.runnable import runnable
from passwright._runtime.runtime import Feed, RuntimeFailure, Unavailable, Unsupported
from passwright._runtime.session import Session
from passwright._support.errors import UsageError
from passwright._tensors.lazy import Array
from passwright._verify.comparison import arrays_in, is_float, structural_change

Run = Callable[[Feed], Mapping[str, Any]]

_BACKEND = Backend()
# Of an element's size, and of the largest in its tensor, since terms may cancel.
_TOLERANCES = {"float16": (2e-2, 1e-2), "float32": (1e-3, 2e-5), "float64": (1e-5, 1e-6)}
_LAST_BITS = {"float16": 2.0**-9, "float32": 2.0**-21, "float64": 2.0**-21}
_NOISE_MARGIN = 30
_APPROXIMATION_MARGIN = 5  # a declared error is for whole outputs, and these are few elements


class Inconclusive(Exception):
    """The generated model does not run, or its replacement lacks a kernel."""


@dataclasses.dataclass
class Mismatch:
    problem: str
    feed: Feed


@dataclasses.dataclass
class Comparison:
    instance: Instance
    operators: Sequence[Operator]
    error: float = 0.0  # that the rule declares
    is_ordinary_only: bool = False  # it approximates, or assumes something of its inputs

    @contextlib.contextmanager
    def original(self) -> Iterator[tuple[Session, Feed, Mapping[str, Any]]]:
        """The generated model, if it is valid and runs. Its outputs are then declared."""
        model, feed = self.instance.model, self.instance.feed("ordinary", 0)
        with contextlib.ExitStack() as stack:
            try:
                session = stack.enter_context(self._session(model))
                outputs = session.run(feed)
            except Unavailable as error:
                raise UsageError(f"checking rules runs models, but {error}") from None
            except RuntimeFailure as error:
                raise Inconclusive(f"the generated model does not run: {error}") from None
            yield session, feed, outputs

    def mismatch(self, result: ir.Model) -> Mismatch | None:
        with self.original() as (first, feed, expected), contextlib.ExitStack() as stack:
            for model in (self.instance.model, result):
                declare_outputs(model, expected)
            try:
                second = stack.enter_context(self._session(result))
            except RuntimeFailure as error:
                if isinstance(error, Unsupported) or problem_with(self.instance.model):
                    raise Inconclusive(f"onnxruntime cannot run the result: {error}") from None
                return Mismatch(f"the result does not load: {error}", feed)
            for feed, is_exact in self._feeds():
                with contextlib.suppress(RuntimeFailure):  # of the first model
                    if problem := self._problem(first.run, second.run, feed, is_exact):
                        self._ask_onnx(result, second.run, feed, is_exact)
                        return Mismatch(problem, feed)
        return None

    def _session(self, model: ir.Model) -> Session:
        prepared = model if _is_standard(model) else runnable(model, self.operators, _BACKEND)
        return Session(prepared, _BACKEND, optimize=False, threads=1)

    def _feeds(self) -> Iterator[tuple[Feed, bool]]:
        """Each with whether its numbers are meant exactly."""
        instance = self.instance
        yield instance.feed("ordinary", 0), False
        if not self.is_ordinary_only:
            yield instance.feed("edges", 1), True
            yield instance.feed("wide", 2), False
            yield instance.feed("negative", 5), False
            yield instance.feed("positive", 6), False
        free = {
            size
            for (value, shape, *_), _ in instance.inputs
            for size, dim in zip(shape, value.shape or ())
            if not isinstance(dim, int)
        }
        # The body of a pack's operator may broadcast sizes that the operator does not allow.
        if free and _is_standard(instance.model):
            yield instance.feed("ordinary", 3, {n: n + 1 for n in free}), False
            # ONNX does not say what a pool makes of an image that is smaller than its window.
            if not any(Trait.POOL in known_traits(node.op_type) for node in instance.model.graph):
                yield instance.feed("ordinary", 4, dict.fromkeys(free, 1)), False

    def _problem(self, first: Run, second: Run, feed: Feed, is_exact: bool) -> str | None:
        expected = first(feed)
        try:
            actual = second(feed)
        except RuntimeFailure as error:
            return f"the result fails on inputs that the original takes: {error}"
        for name in expected:
            if change := structural_change(expected[name], actual[name]):
                return change
            pairs = zip(arrays_in(expected[name]), arrays_in(actual[name]))
            for index, (a, b) in enumerate(pairs):
                if a.dtype != b.dtype:
                    return f"type {a.dtype} became {b.dtype}"
                if not self._wrong(a, b, feed, 0).any():
                    continue
                steady = is_exact and not is_float(a)  # a tie is not to be shaken
                nearby = (
                    []
                    if steady
                    else [arrays_in(first(each)[name])[index] for each in _shaken(feed)]
                )
                spread = [
                    np.nan_to_num(abs(_wide(a) - _wide(b2)), nan=np.inf)
                    for b2 in nearby
                    if b2.shape == a.shape
                ]
                noise = np.max(spread, axis=0) if spread else np.zeros(a.shape)
                # Exact inputs may sit on a step, which is no noise.
                noise = np.minimum(noise, 1e-3 * (1 + abs(_wide(a)))) if is_exact else noise
                if (wrong := self._wrong(a, b, feed, noise)).any():
                    return f"{a[wrong].flat[0]:.6g} became {b[wrong].flat[0]:.6g}"
        return None

    def _wrong(self, a: Array, b: Array, feed: Feed, noise: Any) -> Array:
        """The elements that differ. Where the original is not finite, anything goes."""
        if not is_float(a):
            return np.asarray((a != b) & (noise == 0))
        types = {a.dtype.name, *(np.asarray(data).dtype.name for data in feed.values())}
        own, shared = max(_TOLERANCES[name] for name in types if name in _TOLERANCES)
        x, y = _wide(a), _wide(b)
        is_finite = np.isfinite(x)
        ordinary = abs(x)[is_finite & (abs(x) < 1e8)]  # a mask must not hide the others
        scale = max(ordinary.max(initial=0), 1.0)
        allowed = own * abs(x) + (shared + _APPROXIMATION_MARGIN * self.error) * scale
        with np.errstate(all="ignore"):
            return np.asarray(is_finite & ~(abs(x - y) <= allowed + _NOISE_MARGIN * noise))

    def _ask_onnx(self, result: ir.Model, run_result: Run, feed: Feed, is_exact: bool) -> None:
        """A rule is not to blame for onnxruntime's faults, or for being the more accurate."""
        model = self.instance.model
        pairs = {
            "onnxruntime and ONNX's own evaluator disagree": (_by_onnx(model), _by_onnx(result)),
            "the generated model rounds too much": (_by_onnx(model, precise=True), run_result),
        }
        for doubt, (first, second) in pairs.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    agrees = self._problem(first, second, feed, is_exact) is None
            except Exception:  # it lacks many operators and forms
                continue
            if agrees:
                raise Inconclusive(doubt)


def declare_outputs(model: ir.Model, outputs: Mapping[str, Any]) -> None:
    for value in model.graph.outputs:
        data = outputs[value.name or ""]
        [first, *_] = arrays_in(data) or [np.zeros(0, np.float32)]
        value.type = ir.TensorType(ir.DataType.from_numpy(first.dtype))
        if isinstance(data, list):
            value.type = ir.SequenceType(value.type)
        else:
            value.shape = ir.Shape([None] * first.ndim)


def _is_standard(model: ir.Model) -> bool:
    return not any(model.opset_imports)  # the standard domain is ""


def _by_onnx(model: ir.Model, *, precise: bool = False) -> Run:
    """With `precise`, it computes in float64 wherever the model's own numbers are float32."""

    def widened(array: Array) -> Array:
        return _wide(array) if precise and array.dtype == np.float32 else array

    def run(feed: Feed) -> Mapping[str, Any]:
        proto = protos.to_proto(model)
        constants = {each.name: to_array(each) for each in proto.graph.initializer}
        given = {name: widened(array) for name, array in {**constants, **feed}.items()}
        outputs = zip(model.graph.outputs, ReferenceEvaluator(proto).run(None, given))
        return {
            value.name or "": np.asarray(data, value.dtype.numpy())
            if precise and value.dtype
            else data
            for value, data in outputs
        }

    return run


def _wide(array: Array) -> Array:
    return np.asarray(array, np.float64)


def _shaken(feed: Feed) -> Iterator[Feed]:
    """The feed with other last bits."""
    rng = np.random.default_rng(0)
    for _ in range(4):
        yield {
            name: (data * (1 + bit * rng.choice([-1, 1], data.shape))).astype(data.dtype)
            if (bit := _LAST_BITS.get(data.dtype.name))
            else data
            for name, data in feed.items()
        }
