"""How far apart two results are, and whether that is more than rounding."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._tensors.lazy import Array

_RELATIVE = {"float64": 1e-6, "float32": 1e-3}
_HALF, _QUANTIZED = 2e-2, 1e-1
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention")
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol`, plus `rtol` of its own size and of the output's.

    The output's size is its median element, or its largest if the model's arithmetic is `coarse`.
    """

    rtol: float | None = None
    atol: float = 0.0
    coarse: float = 0.0

    def relative(self, dtype: np.dtype[Any]) -> float:
        if self.rtol is not None:
            return self.rtol
        return max(self.coarse, _RELATIVE.get(dtype.name, _HALF))


def coarseness(model: ir.Model) -> float:
    """The relative tolerance that quantized or half-precision arithmetic needs, or 0."""
    found = 0.0
    for graph in walk.graphs(model):
        for node in graph:
            if node.op_type.startswith(_QUANTIZERS):
                return _QUANTIZED
            if node.op_type == "Cast" and node.attributes["to"].value in _HALVES:
                found = _HALF
        if any(value.dtype in _HALVES for value in (*graph.inputs, *graph.initializers.values())):
            found = _HALF
    return found


class Difference(NamedTuple):
    error: float  # the largest absolute one; infinite if the results are not even alike
    size: float  # of the largest expected element
    problem: str | None
    informative: bool = True
    excess: float = math.inf  # the largest error, in units of what each element is allowed


def difference(expected: Any, actual: Any, tolerance: Tolerance) -> Difference:
    if isinstance(expected, dict) and isinstance(actual, dict) and list(expected) == list(actual):
        expected, actual = (np.array(list(d.values()), np.float32) for d in (expected, actual))
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        parts = [difference(e, a, tolerance) for e, a in zip(expected, actual)]
        worst = max(parts, key=lambda d: (bool(d.problem), d.error), default=Difference(0, 0, None))
        return worst._replace(informative=not parts or any(d.informative for d in parts))
    if expected is None and actual is None:
        return Difference(0, 0, None)
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return Difference(math.inf, 0, "the results are of different kinds or lengths")
    if expected.shape != actual.shape:
        return Difference(math.inf, 0, f"shape {list(expected.shape)} became {list(actual.shape)}")
    if expected.dtype.kind == "f" or expected.dtype.name == "bfloat16":
        return _of_floats(expected, actual, tolerance)
    wrong = expected != actual
    if not wrong.any():
        return Difference(0, 0, None)
    problem = f"{wrong.sum()} of {wrong.size} elements differ"
    if expected.dtype.kind not in "biu":
        return Difference(math.inf, 0, problem)
    error = float(np.abs(expected.astype(np.float64) - actual.astype(np.float64)).max())
    return Difference(error, 0, None if 0 < error <= tolerance.atol else problem)


def _of_floats(expected: Array, actual: Array, tolerance: Tolerance) -> Difference:
    finite = np.isfinite(expected)
    a, b = (array[~finite].astype(np.float64) for array in (expected, actual))
    if not np.array_equal(a, b, equal_nan=True) or not np.isfinite(actual[finite]).all():
        return Difference(math.inf, 0, "infinities or NaNs lie elsewhere")
    if not finite.any():
        return Difference(0, 0, None, informative=not expected.size or not np.isnan(expected).all())
    wanted = expected[finite].astype(np.float64)
    errors, sizes = np.abs(wanted - actual[finite]), np.abs(wanted)
    largest = float(sizes.max())
    if tolerance.coarse:
        allowed = tolerance.relative(expected.dtype) * np.full_like(sizes, largest)
    else:
        typical = np.median(sizes[sizes > 0]) if largest else 0
        allowed = tolerance.relative(expected.dtype) * (sizes + typical)
    error = float(errors.max())
    with np.errstate(all="ignore"):
        shares = np.where(errors > 0, errors / (allowed + tolerance.atol), 0)
    worst = shares.argmax()
    problem = f"{wanted[worst]:.6g} became {actual[finite][worst]:.6g}"
    return Difference(error, largest, problem if shares[worst] > 1 else None, True, shares[worst])
