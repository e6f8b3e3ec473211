"""From float weights to integers and scales.

None of it uses BLAS, whose sums depend on the CPU, so a plan gives the same bytes everywhere.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from passwright_quantize.layers import Array
from passwright_quantize.recipes import ROTATION_BLOCK, Recipe

_PART_ELEMENTS = 1 << 18
# Without these, an offset that all channels share would gather in the first of each block.
_SIGNS = np.array([1 - 2 * (0x6D2B79F5 >> bit & 1) for bit in range(ROTATION_BLOCK)], np.float32)
_CLIPPING = (1.0, 0.94, 0.88, 0.82, 1.1)  # the scales that are tried for a block of 4-bit weights
_CLIPPING_WITH_ZEROS = (1.0, 0.96, 0.92, 0.86, 1.04)


def parts(count: int, elements_in_each: int) -> Iterator[slice]:
    """Runs of `count` rows or columns, about a megabyte at a time."""
    step = max(_PART_ELEMENTS // elements_in_each, 16)
    return (slice(start, start + step) for start in range(0, count, step))


def rotated(matrix: Array) -> Array:
    """A Hadamard transform of each block of rows. It keeps products of columns as they are."""
    depth, width = matrix.shape
    signs = _SIGNS[:, None] * np.float32(ROTATION_BLOCK**-0.5)
    mixed = np.multiply(matrix.reshape(-1, ROTATION_BLOCK, width), signs, order="C")
    for level in range(ROTATION_BLOCK.bit_length() - 1):
        halves = mixed.reshape(-1, 2, width << level)
        difference = halves[:, 0] - halves[:, 1]
        halves[:, 0] += halves[:, 1]
        halves[:, 1] = difference
    return mixed.reshape(depth, width)


def rotation() -> Array:
    """What a block of activations is multiplied by, to match `rotated` weights."""
    return rotated(np.eye(ROTATION_BLOCK, dtype=np.float32)).T


def by_column(matrix: Array, *, in_pairs: bool = False) -> tuple[Array, Array]:
    """Signed bytes, and a scale for each column.

    A CPU without VNNI adds the products of two adjacent rows in 16 bits. `in_pairs` leaves room
    for that sum, which costs less than the whole bit that quantizers usually give up.
    """
    peaks = np.abs(matrix).max(axis=0)
    if in_pairs and len(matrix) > 1:
        peaks = np.maximum(peaks, np.abs(matrix[:-1:2] + matrix[1::2]).max(axis=0))
    scales = usable(peaks / np.float32(127))
    return np.rint(matrix / scales).astype(np.int8), scales


@dataclasses.dataclass(frozen=True)
class BlockGrid:
    """Weights as `[column, block, row]`, with a scale and a zero point for each block."""

    blocks: Array
    scales: Array
    zeros: Array
    top: int  # the highest level

    def steps(self) -> Array:
        """From the zero point to the nearest level."""
        steps: Array = np.rint(self.blocks / self.scales)
        return np.minimum(
            np.maximum(steps, -self.zeros, out=steps), self.top - self.zeros, out=steps
        )

    def nearest(self) -> Array:
        return (self.steps() + self.zeros).astype(np.uint8)

    def restored(self, levels: Array) -> Array:
        return (levels - self.zeros) * self.scales


def by_block(matrix: Array, recipe: Recipe, importance: Array | None) -> BlockGrid:
    """Without zero points, the largest weight of a block gets the one level that has no opposite.

    With 4 bits it pays to try other scales too, and to judge them by the `importance` of each row.
    """
    padding = [(0, -len(matrix) % recipe.block), (0, 0)]
    blocks = np.ascontiguousarray(np.pad(matrix, padding).T)
    blocks = blocks.reshape(len(blocks), -1, recipe.block)
    half, top = np.float32(2 ** (recipe.block_bits - 1)), 2**recipe.block_bits - 1
    if recipe.zeros:
        low = np.minimum(blocks.min(axis=2, keepdims=True), 0)
        scales = usable((np.maximum(blocks.max(axis=2, keepdims=True), 0) - low) / np.float32(top))
        zeros = np.rint(-low / scales)
    else:
        peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2)[..., None], axis=2)
        scales, zeros = usable(peaks / -half), np.full(peaks.shape, half)
    if importance is not None:
        weights = np.pad(importance, padding[0]).reshape(-1, recipe.block)
        shares = _CLIPPING_WITH_ZEROS if recipe.zeros else _CLIPPING
        tried = np.stack([scales * np.float32(share) for share in shares])
        restored = (BlockGrid(blocks, each, zeros, top).steps() * each for each in tried)
        losses = [(np.square(each - blocks) * weights).sum(2, keepdims=True) for each in restored]
        scales = np.take_along_axis(tried, np.stack(losses).argmin(axis=0)[None], axis=0)[0]
    return BlockGrid(blocks, scales, zeros, top)


def packed(levels: Array) -> Array:
    """Four-bit numbers as MatMulNBits stores them: in pairs, and the earlier in the lower bits."""
    if levels.shape[-1] % 2:
        levels = np.concatenate([levels, np.zeros_like(levels[..., :1])], axis=-1)
    return levels[..., ::2] | levels[..., 1::2] << 4


def unpacked(pairs: Array) -> Array:
    return np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], -1)


def usable(scales: Array) -> Array:
    """Weights that are all but zero get a scale that can be divided by, and multiplied."""
    return np.where(np.abs(scales) < 1e-20, 1e-20, scales).astype(np.float32)


def weighted_sum(factors: Array, matrix: Array) -> Array:
    """`factors @ matrix`"""
    return (factors[:, None] * matrix).sum(axis=0)
