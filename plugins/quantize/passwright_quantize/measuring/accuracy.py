"""How far a model's outputs are from those of the float model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import Context, RuntimeFailure, Session, UsageError
from passwright_quantize import samples
from passwright_quantize.layers import Array

Outputs: TypeAlias = Mapping[str, Any]
Metric: TypeAlias = Callable[[Outputs, Outputs], float]

_MOST_SAMPLES = 96
_KEPT_BYTES = 768 << 20  # of the float model's outputs
_LEAST_MARGIN = 0.04
_MOST_DOUBT = 1.3  # the margin with one held-out sample
_EVEN_SPREAD = 0.4  # above it, a few samples make most of the error, and worse ones are to come


@dataclasses.dataclass(frozen=True)
class Difference:
    """Of one output on one sample. For integers, the sums count changed and all elements."""

    error: float
    total: float
    is_float: bool = True
    top1: float | None = None
    centred: Difference | None = None  # of class scores, each row less its mean


def difference(expected: Any, actual: Any, *, are_scores: bool = False) -> Difference:
    wanted, got = _flattened(expected), _flattened(actual)
    is_float = wanted.dtype.kind in "fV"
    if wanted.shape != got.shape:
        return Difference(max(wanted.size, 1), max(wanted.size, 1), is_float=False)
    if not is_float:
        return Difference(float((wanted != got).sum()), wanted.size, is_float=False)
    are_scores = are_scores and wanted.ndim > 0 and wanted.size > 0 and wanted.shape[-1] > 1
    top1 = float((wanted.argmax(-1) == got.argmax(-1)).mean()) if are_scores else None
    total = _sum_of_squares(wanted)
    if not math.isfinite(total):  # such as masked scores, which must stay as they are
        is_kept = np.isfinite(wanted) | ~((wanted == got) | np.isnan(wanted) & np.isnan(got))
        wanted, got, are_scores = wanted[is_kept], got[is_kept], False
        total = _sum_of_squares(wanted[np.isfinite(wanted)])
    with np.errstate(all="ignore"):
        lost = wanted - got
        error = _sum_of_squares(lost)
    if not math.isfinite(error):
        return Difference(math.inf, total, top1=top1)
    if not are_scores:
        return Difference(error, total, top1=top1)
    centred = Difference(max(error - _offsets(lost), 0), max(total - _offsets(wanted), 0))
    return Difference(error, total, top1=top1, centred=centred)


def _offsets(scores: Array) -> float:
    """The part of the sum of squares that is due to the rows' means."""
    return _sum_of_squares(scores.sum(-1, dtype=np.float64)) / scores.shape[-1]


def _flattened(output: Any) -> Array:
    """A tensor as it is, and the numbers in a sequence or a map as one vector."""
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list):
        return np.concatenate([_flattened(each).reshape(-1) for each in output] or [np.zeros(0)])
    return np.zeros(0) if output is None else np.asarray(output)


def _sum_of_squares(array: Array) -> float:
    flat = array.reshape(-1)
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64, casting="unsafe"))


def pooled(differences: Sequence[Difference]) -> float:
    """The relative L2 error of floats, or the share of integers that has changed."""
    error, total = sum(d.error for d in differences), sum(d.total for d in differences)
    ratio = error / total if total else math.inf if error else 0.0
    return math.sqrt(ratio) if all(d.is_float for d in differences) else ratio


@dataclasses.dataclass(frozen=True)
class Accuracy:
    error: float  # on the held-out samples, by the metric
    calibration_error: float
    bound: float  # what unseen inputs are unlikely to exceed
    l2_bound: float  # the same in relative L2, whatever the metric
    outputs: dict[str, dict[str, float | None]]


class Gauge:
    """It keeps the float model's outputs, and measures other models against them."""

    def __init__(
        self, context: Context, session: Session, scores: set[str], metric: Metric | None
    ) -> None:
        self._context, self._scores, self._metric = context, scores, metric
        first = self._run_float(session, 0)
        size = sum(_flattened(output).nbytes for output in first.values())
        self.split = samples.split(
            len(context.samples), min(_KEPT_BYTES // max(size, 1), _MOST_SAMPLES)
        )
        self._expected = {
            index: self._run_float(session, index) if index else first
            for index in (*self.split.calibration, *self.split.held_out)
        }

    def _run_float(self, session: Session, index: int) -> Outputs:
        label = self._context.samples.label(index)
        self._context.progress(f"running the float model on {label}")
        try:
            return session.run(self._context.samples[index])
        except RuntimeFailure as error:
            raise UsageError(f"{label}: the model does not run on it: {error}") from None

    def differences(self, index: int, actual: Outputs) -> dict[str, Difference]:
        return {
            name: difference(expected, actual[name], are_scores=name in self._scores)
            for name, expected in self._expected[index].items()
        }

    def measure(self, session: Session) -> Accuracy:
        found, custom = {}, {}
        for index, expected in self._expected.items():
            actual = session.run(self._context.samples[index])
            found[index] = self.differences(index, actual)
            if self._metric is not None:
                value = float(self._metric(expected, actual))
                custom[index] = math.inf if math.isnan(value) else value

        def l2(places: Sequence[int]) -> float:
            return max(pooled([found[i][name] for i in places]) for name in found[places[0]])

        def by_metric(places: Sequence[int]) -> float:
            return sum(custom[i] for i in places) / len(places) if custom else l2(places)

        held_out = self.split.held_out
        outputs = {}
        for name in found[held_out[0]]:
            each = [found[index][name] for index in held_out]
            agreed = [d.top1 for d in each if d.top1 is not None]
            top1 = sum(agreed) / len(agreed) if agreed else None
            outputs[name] = {"error": pooled(each), "top1": top1}
        errors = by_metric(held_out), by_metric(self.split.calibration)
        return Accuracy(*errors, self._bound(by_metric), self._bound(l2), outputs)

    def _bound(self, error_on: Callable[[Sequence[int]], float]) -> float:
        """The error, with a margin that grows with how much the samples disagree."""
        held_out, everything = self.split.held_out, list(self._expected)
        error = max(error_on(held_out), error_on(everything))
        singles = np.array([error_on([index]) for index in everything])
        if error <= 0 or not np.isfinite(singles).all():
            return error
        spread = float(singles.std()) / error
        doubt = min(1.5 * spread * max(spread / _EVEN_SPREAD, 1) ** 2, _MOST_DOUBT)
        return error * (1 + max(doubt / math.sqrt(len(held_out)), _LEAST_MARGIN))


def class_scores(model: ir.Model, products: set[ir.Value]) -> set[str]:
    """The outputs that come straight from a product with weights, or from a softmax."""
    names = set()
    for output in model.graph.outputs:
        value: ir.Value | None = output
        while value and value not in products and (node := value.producer()):
            if node.op_type not in ("Identity", "Reshape", "Squeeze", "Flatten", "Cast"):
                break
            value = node.inputs[0]
        node = value.producer() if value else None
        if value in products or (node and node.op_type in ("Softmax", "LogSoftmax")):
            names.add(output.name or "")
    return names
