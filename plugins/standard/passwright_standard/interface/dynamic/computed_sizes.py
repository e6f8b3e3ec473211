"""Which elements of the small tensors that a model computes from shapes follow a free size."""

import math
from collections.abc import Collection

import numpy as np
import numpy.typing as npt

from passwright import Context, Trait, Value, traits
from passwright_standard.interface.dynamic.node_view import Site

_MAX_ELEMENTS = 64  # a larger tensor is data, and not a list of sizes

Mask = npt.NDArray[np.bool_]


class ComputedSizes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._masks: dict[Value, Mask] = {}

    def __contains__(self, value: Value | None) -> bool:
        return value in self._masks

    def following(self, value: Value | None) -> list[int]:
        """The positions of the elements that follow a free size."""
        return np.flatnonzero(self._masks[value]).tolist() if value in self._masks else []

    def add_shape(self, site: Site, free_axes: Collection[int]) -> None:
        """Record the result of a Shape or a Size."""
        mask = np.array([axis in free_axes for axis in range(len(site.shape()))])
        is_shape = site.node.op_type == "Shape"
        self._record(site, mask[site.attr("start") : site.attr("end")] if is_shape else mask.any())

    def add_arithmetic(self, site: Site) -> None:
        """Record the result of any other node that reads such elements."""
        if self._small_shape(site.node.outputs[0]) is not None:
            self._record(site, self._result(site))

    def _record(self, site: Site, mask: npt.ArrayLike) -> None:
        for value in site.node.outputs if np.any(mask) else ():
            if (shape := self._small_shape(value)) is not None:
                flat = np.reshape(mask, -1)
                elements = flat if flat.size == math.prod(shape) else np.ones(shape, bool)
                self._masks[value] = elements.reshape(shape)

    def _result(self, site: Site) -> npt.ArrayLike:
        """Element by element for the usual operators on sizes, and otherwise all of it."""
        op_type, kind = site.node.op_type, traits(site.node)
        masks = [self._mask(value) for value in site.inputs]
        if kind & (Trait.RESHAPES | Trait.UNARY):
            return masks[0]
        if Trait.ELEMENTWISE in kind:
            return np.any(np.broadcast_arrays(*masks), axis=0)
        if masks[0].ndim != 1:
            return True
        if op_type == "Concat":
            return np.concatenate([mask.reshape(-1) for mask in masks])
        if op_type not in ("Gather", "Slice") or any(mask.any() for mask in masks[1:]):
            return True
        if op_type == "Gather":
            return masks[0].take(site.numbers(1), mode="wrap")
        [start], [end] = site.numbers(1), site.numbers(2)
        [step] = site.numbers(4) or [1]
        return masks[0][start:end:step]

    def _mask(self, value: Value | None) -> Mask:
        if value in self._masks:
            return self._masks[value]
        return np.zeros((value and self._small_shape(value)) or (), bool)

    def _small_shape(self, value: Value) -> list[int] | None:
        shape = self._context.fact(value).shape
        sizes = [size for size in shape or () if isinstance(size, int)]
        is_static = shape is not None and len(sizes) == len(shape)
        return sizes if is_static and math.prod(sizes) <= _MAX_ELEMENTS else None
