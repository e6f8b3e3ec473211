"""One generated model, and its inputs at several sizes and values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright._runtime.runtime import Feed
from passwright._tensors.lazy import Array

Shape = tuple[int, ...]
DType = np.dtype[Any]

_PLAIN_TYPES = (ir.AttributeType.STRING, ir.AttributeType.INT)


class Unbuildable(Exception):
    """These choices give no model."""


class Tensor(NamedTuple):
    """A value of the model, with its shape at the sizes for which it is generated."""

    value: ir.Value
    shape: Shape
    dtype: DType
    data: Array | None = None  # if it is a constant, or an input that must have these numbers


class Input(NamedTuple):
    tensor: Tensor
    is_positive: bool  # as a variance or a scale must be


@dataclasses.dataclass
class Instance:
    model: ir.Model
    inputs: list[Input]
    thresholds: list[float]  # its small constants, at which inputs are worth trying

    def features(self) -> set[object]:
        """Each node's attributes and type, paired with the range of its constants."""
        found: set[object] = set()
        for node in self.model.graph:
            given = [value for value in node.inputs if value]
            plain = [(a.name, a.value) for a in node.attributes.values() if a.type in _PLAIN_TYPES]
            constants = [v.const_value.numpy() for v in given if v.const_value is not None]
            kind = any((c < 0).any() for c in constants), any((c > 1).any() for c in constants)
            forms = [*plain, *node.attributes, *(value.dtype for value in given[:1])]
            found |= {(node.op_type, form, kind) for form in forms}
        return found

    def feed(self, regime: str, seed: int, resized: Mapping[int, int] = {}) -> Feed:
        """`resized` maps the size for which a dynamic axis was generated to another."""
        rng, feed = np.random.default_rng(seed), {}
        for (value, shape, dtype, data), is_positive in self.inputs:
            declared = zip(shape, value.shape or shape)
            sizes = [n if isinstance(dim, int) else resized.get(n, n) for n, dim in declared]
            if data is None:
                numbers = self._numbers(rng, regime, sizes, dtype)
                data = as_type(np.abs(numbers) + 0.5 if is_positive else numbers, dtype)
            feed[value.name or ""] = data
        return feed

    def _numbers(
        self, rng: np.random.Generator, regime: str, shape: list[int], dtype: DType
    ) -> Any:
        if dtype.kind == "b":
            return rng.integers(0, 2, shape)
        normal = rng.standard_normal(shape)
        if regime == "edges":  # ties, zeros and thresholds, with which arithmetic is mostly exact
            points = [0, 0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, -3, 6, *self.thresholds]
            return rng.choice(points, shape)
        if regime in ("negative", "positive"):  # a window's maximum hides all the others
            return (abs(normal).round(2) + 1) * (-1 if regime == "negative" else 1)
        if regime == "wide":
            reach = 120 if dtype.itemsize > 2 else 10  # narrow types would overflow
            return np.clip(normal * rng.choice([0.01, 0.1, 0.7, 3], shape), -1, 1) * reach
        return np.round(normal * (1.5 if dtype.kind == "f" else 6), 2)


def as_type(numbers: Any, dtype: DType) -> Array:
    """Integers are clipped to their type's range, and not wrapped."""
    numbers = np.asarray(numbers)
    if dtype.kind in "iu" and numbers.dtype.kind == "f":
        limits = np.iinfo(dtype)
        numbers = np.abs(numbers) if dtype.kind == "u" else numbers
        numbers = np.clip(np.round(numbers), max(limits.min, -(2**40)), min(limits.max, 2**40))
    with np.errstate(all="ignore"):
        return np.asarray(numbers.astype(dtype))
