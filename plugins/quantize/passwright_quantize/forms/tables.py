"""Lookups in quantized tables. Only the rows that are asked for become floats again."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const
from passwright_quantize.forms import rounding
from passwright_quantize.forms.matrices import RoundedMatrix
from passwright_quantize.layers import Layer
from passwright_quantize.operators import unpack
from passwright_quantize.recipes import ROTATION_BLOCK

_FLOAT = ir.DataType.FLOAT


class RoundedTable:
    """Rows of bytes, each with a scale. They are computed while the model is saved."""

    def __init__(self, weight: Const) -> None:
        self._weight = weight
        self._stored: list[ir.TensorProtocol | None] = []

    def lookup(self, indices: ir.Value, op: Builder, known: object) -> Any:
        self._stored = self._stored or [
            op.map_blocks(self._weight, lambda x: rounding.by_column(x.T)[0].T).const_value,
            op.map_blocks(self._weight, lambda x: rounding.by_column(x.T)[1][:, None]).const_value,
        ]
        integers, scales = self._stored
        return op.Mul(op.Cast(op.Gather(integers, indices), to=_FLOAT), op.Gather(scales, indices))


def tied_lookup(
    table: Layer, matrix: RoundedMatrix, alpha: float, op: Builder, known: object
) -> Any:
    """Rows from the weights of the product that the table is tied to, with its recipe undone."""
    recipe, kept = matrix.recipe, [0] * (table.rank or 0)
    rows = (_from_blocks if recipe.block_bits else _from_columns)(op, matrix, table.x, kept)
    if recipe.rotated:
        blocks = op.Reshape(rows, [*kept, matrix.depth // ROTATION_BLOCK, ROTATION_BLOCK])
        rows = op.Reshape(op.MatMul(blocks, rounding.rotation().T), [*kept, matrix.depth])
    if recipe.balanced or alpha != 1:
        rows = op.Mul(rows, matrix.numbers.get("factor", np.float32(1)) / np.float32(alpha))
    return rows


def _from_columns(op: Builder, matrix: RoundedMatrix, indices: ir.Value, kept: list[int]) -> Any:
    columns = op.Cast(op.Gather(matrix.integers, indices, axis=1), to=_FLOAT)
    if matrix.recipe.kernel == "uint8":
        columns = op.Sub(columns, 128)
    scaled = op.Mul(columns, op.Gather(matrix.scales, indices))
    return op.Transpose(scaled, perm=[*range(1, len(kept) + 1), 0])


def _from_blocks(op: Builder, matrix: RoundedMatrix, indices: ir.Value, kept: list[int]) -> Any:
    bits, size = matrix.recipe.block_bits, matrix.recipe.block
    count = -(matrix.depth // -size)
    levels = unpack(op, op.Gather(matrix.integers, indices), bits, [*kept, count, size])
    zeros: Any = 2 ** (bits - 1)
    if matrix.zeros is not None:
        zeros = unpack(op, op.Gather(matrix.zeros, indices), bits, [*kept, count + count % 2, 1])
        zeros = op.Slice(zeros, [0], [count], [-2]) if count % 2 else zeros
    blocks = op.Mul(op.Sub(levels, zeros), op.Unsqueeze(op.Gather(matrix.scales, indices), [-1]))
    rows = op.Reshape(blocks, [*kept, count * size])
    return op.Slice(rows, [0], [matrix.depth], [-1]) if matrix.depth % size else rows
