"""The ways in which a layer can be quantized."""

from __future__ import annotations

import dataclasses
from typing import Literal

from passwright_quantize.layers import Convolution, Layer, Product

ROTATION_BLOCK = 32
WEIGHT_BLOCK = 32
FLOAT = "float"  # the name that a plan gives to a layer without a recipe

Kernel = Literal["table", "qdq", "int8", "uint8", "blocks4", "blocks8"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A kernel, and what is done to a product's activations so that they lose less in it."""

    kernel: Kernel
    balanced: bool = False  # each channel is scaled, and the weights are scaled the other way
    rotated: bool = False  # blocks of channels are mixed, which spreads their outliers
    rows: bool = False  # each row has a scale of its own

    @property
    def name(self) -> str:
        steps = [step for step in ("balanced", "rotated", "rows") if getattr(self, step)]
        return "+".join([self.kernel, *steps])


_DYNAMIC = [
    Recipe("int8"),
    Recipe("int8", balanced=True),
    Recipe("int8", rows=True),
    Recipe("int8", balanced=True, rows=True),
    Recipe("int8", balanced=True, rotated=True),
    Recipe("int8", rotated=True, rows=True),
    Recipe("int8", balanced=True, rotated=True, rows=True),
    Recipe("uint8", balanced=True, rotated=True, rows=True),
    Recipe("blocks8"),
    Recipe("blocks8", balanced=True),
]
_STATIC = [Recipe("qdq"), Recipe("qdq", balanced=True)]
_BLOCKWISE = [
    Recipe("blocks4"),
    Recipe("blocks4", balanced=True),
    Recipe("blocks8"),
    Recipe("blocks8", balanced=True),
]


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What kind of model is to be written."""

    bits: int
    qdq: bool = False  # standard operators only
    signed: bool = False  # the type of the activations between Q and DQ

    def recipes(self, layer: Layer) -> list[Recipe]:
        if isinstance(layer, Convolution):
            return [Recipe("qdq")] if self.bits == 8 else []
        if not isinstance(layer, Product):
            return [Recipe("table")]
        if self.bits == 4:
            return _BLOCKWISE
        can_rotate = layer.rank is not None and layer.depth % ROTATION_BLOCK == 0
        return _STATIC if self.qdq else [r for r in _DYNAMIC if can_rotate or not r.rotated]


def stored_bytes(layer: Layer, recipe: Recipe | None) -> float:
    """About what the layer's weights take in the file."""
    if recipe is None:
        return layer.weight.nbytes
    scales = 4 / WEIGHT_BLOCK
    each = {"blocks4": 0.5 + scales, "blocks8": 1 + scales}.get(recipe.kernel, 1.0)
    return each * layer.weight.size
