"""DepthToSpace and SpaceToDepth, which exporters write as a Transpose between two Reshapes."""

import math
from collections.abc import Sequence

import numpy as np

from passwright import Builder, Dim, RulePass, Value, dtype, need, rank, rule, shape
from passwright_standard._common.views import VIEW

_SHUFFLE = f"y = {VIEW}(Transpose(parts := {VIEW}(x, *_, **_), perm=perm), *_, **_)"
_MAX_BLOCK = 32


class FuseDepthToSpace(
    RulePass, name="fuse_depth_to_space", stage="simplify", kind="fuse", improves="compute"
):
    """Recognize DepthToSpace, in both of its modes, and SpaceToDepth."""

    @rule(_SHUFFLE)
    def depth_to_space(
        self, op: Builder, x: Value, parts: Value, y: Value, perm: list[int]
    ) -> Value:
        """Reshape(Transpose(Reshape(x))) that moves channels into blocks → DepthToSpace(x)"""
        block = _block_size(deep=x, spacious=y)
        batch, _, height, width = shape(x)
        channels, found = shape(y)[1], _movement(shape(parts), perm)
        if found == _movement([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]):
            return op.DepthToSpace(x, blocksize=block)
        need(
            found == _movement([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
            "the Transpose orders the blocks otherwise than DepthToSpace",
        )
        return op.DepthToSpace(x, blocksize=block, mode="CRD")

    @rule(_SHUFFLE)
    def space_to_depth(
        self, op: Builder, x: Value, parts: Value, y: Value, perm: list[int]
    ) -> Value:
        """Reshape(Transpose(Reshape(x))) that moves blocks into channels → SpaceToDepth(x)"""
        block = _block_size(deep=y, spacious=x)
        batch, _, height, width = shape(y)
        wanted = _movement([batch, shape(x)[1], height, block, width, block], [0, 3, 5, 1, 2, 4])
        need(
            _movement(shape(parts), perm) == wanted,
            "the Transpose orders the blocks otherwise than SpaceToDepth",
        )
        return op.SpaceToDepth(x, blocksize=block)


def _block_size(deep: Value, spacious: Value) -> int:
    """By how much `spacious` is higher and wider than `deep`, which has more channels instead."""
    need(rank(deep) == rank(spacious) == 4, "the input or the result has not four axes")
    need(dtype(deep) in (np.float32, np.float16), "runtimes move blocks only of floats")
    batch, channels, height, width = shape(spacious)
    fitting = [
        block
        for block in range(2, _MAX_BLOCK + 1)
        if shape(deep)[:2] == (batch, channels * block * block)
        if (shape(deep)[2] * block, shape(deep)[3] * block) == (height, width)
    ]
    need(fitting, "the shapes do not trade channels for square blocks")
    return fitting[0]


def _movement(sizes: Sequence[Dim], perm: Sequence[int]) -> list[tuple[int, Dim]]:
    """What a Transpose does to the data, however the axes that stay together are cut.

    That is the place in the input and the size of each such run of axes, in the result's order.
    """
    need(sorted(perm) == list(range(len(sizes))), "Transpose's perm does not fit its input")
    moved = [each for each in perm if sizes[each] != 1]
    place = {each: index for index, each in enumerate(sorted(moved))}
    runs: list[list[int]] = []
    for each in moved:
        if runs and place[each] == place[runs[-1][-1]] + 1:
            runs[-1].append(each)
        else:
            runs.append([each])
    return [(sorted(runs).index(run), math.prod(sizes[each] for each in run)) for run in runs]
