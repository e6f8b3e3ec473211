"""The ways in which a layer can be quantized."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Literal

from passwright_quantize.layers import Convolution, Layer, Product

ROTATION_BLOCK = 32
WEIGHT_BLOCK = 32
FLOAT = "float"  # the name that a plan gives to a layer without a recipe

Kernel = Literal["table", "tied", "qdq", "int8", "uint8", "blocks4", "blocks8"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A kernel, and what is done to a product's activations so that they lose less in it."""

    kernel: Kernel
    balanced: bool = False  # each channel is scaled, and the weights are scaled the other way
    rotated: bool = False  # blocks of channels are mixed, which spreads their outliers
    rows: bool = False  # each row has a scale of its own
    zeros: bool = False  # each block of weights has a zero point
    feedback: bool = False  # later rows of weights make up for the rounding of earlier ones
    block: int = WEIGHT_BLOCK  # how many weights share a scale

    @property
    def name(self) -> str:
        steps = [each.name for each in dataclasses.fields(self) if getattr(self, each.name) is True]
        wider = [f"by{self.block}"] if self.block != WEIGHT_BLOCK else []
        return "+".join([self.kernel, *steps, *wider])

    @property
    def block_bits(self) -> int:
        """0 unless the weights are stored in blocks."""
        return {"blocks4": 4, "blocks8": 8}.get(self.kernel, 0)


TABLE = Recipe("table")
TIED = Recipe("tied")  # a table that reads the weights of a product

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
    Recipe("blocks8", balanced=True, rotated=True),
]
_STATIC = [Recipe("qdq"), Recipe("qdq", balanced=True)]
_BLOCKWISE = [
    *(
        Recipe("blocks4", balanced, zeros=zeros, feedback=feedback, block=block)
        for block in (WEIGHT_BLOCK, 64, 128)
        for feedback, zeros, balanced in itertools.product((False, True), repeat=3)
        if block == WEIGHT_BLOCK or zeros or not balanced
    ),
    Recipe("blocks8"),
    Recipe("blocks8", balanced=True),
]


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What kind of model is to be written."""

    bits: int
    qdq: bool = False  # standard operators only
    signed: bool = False  # the type of the activations between Q and DQ
    feedback: bool = True
    all_blocks: bool = True  # also those of 8 bits, and of more than 32 weights

    def recipes(self, layer: Layer) -> list[Recipe]:
        if isinstance(layer, Convolution):
            return [Recipe("qdq")] if self.bits == 8 else []
        if not isinstance(layer, Product):
            return [TABLE, TIED]
        if self.bits == 4:
            fitting = [
                r for r in _BLOCKWISE if r.block == WEIGHT_BLOCK or not layer.depth % r.block
            ]
            plain = [r for r in fitting if (r.block_bits, r.block) == (4, WEIGHT_BLOCK)]
            fitting = fitting if self.all_blocks else plain
            return [recipe for recipe in fitting if self.feedback or not recipe.feedback]
        can_rotate = layer.rank is not None and layer.depth % ROTATION_BLOCK == 0
        return _STATIC if self.qdq else [r for r in _DYNAMIC if can_rotate or not r.rotated]


def stored_bytes(layer: Layer, recipe: Recipe | None) -> float:
    """About what the layer's weights take in the file."""
    if recipe is None:
        return layer.weight.nbytes
    if not recipe.block_bits:
        return 0 if recipe == TIED else layer.weight.size
    return layer.weight.size * (recipe.block_bits / 8 + (4 + recipe.zeros / 2) / recipe.block)
