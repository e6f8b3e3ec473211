"""The layouts in which a kernel can take and give images."""

from __future__ import annotations

import dataclasses
import typing
from typing import Annotated, Any

import onnx_ir as ir

from passwright._rewrite.builder import Builder
from passwright._rewrite.queries import need, rank, shape, static_size
from passwright._support.errors import UsageError

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
TO_BLOCKED, FROM_BLOCKED = [0, 1, 3, 4, 2], [0, 1, 4, 2, 3]


class ChannelsLast:
    permutations = (TO_NHWC, TO_NCHW)

    def check(self, x: ir.Value, owner: str) -> None:
        need(rank(x) == 4, f"{owner} only with 4 axes")

    def enter(self, op: Builder, x: ir.Value) -> Any:
        return op.Transpose(x, perm=TO_NHWC)

    def leave(self, op: Builder, x: ir.Value) -> Any:
        return op.Transpose(x, perm=TO_NCHW)


@dataclasses.dataclass(frozen=True)
class Blocked:
    """`Annotated[Value, Blocked(8)]` is an image in the layout `[N, C / 8, H, W, 8]`."""

    channels: int

    def __post_init__(self) -> None:
        if not isinstance(self.channels, int) or self.channels < 1:
            raise UsageError("Blocked takes the number of channels in a block, such as 8")


class InBlocks(Blocked):
    permutations = (TO_BLOCKED, FROM_BLOCKED)

    def check(self, x: ir.Value, owner: str) -> None:
        is_fixed = rank(x) == 4 and all(isinstance(size, int) for size in shape(x)[1:])
        need(is_fixed, f"{owner} only with 4 axes, of which the last 3 are fixed")
        is_whole = static_size(x, 1) % self.channels == 0
        need(is_whole, f"{owner} only with a multiple of {self.channels} channels")

    def enter(self, op: Builder, x: ir.Value) -> Any:
        self.check(x, "a blocked layout works")
        channels, height, width = (static_size(x, axis) for axis in (1, 2, 3))
        sizes = [0, channels // self.channels, self.channels, height, width]
        return op.Transpose(op.Reshape(x, sizes), perm=TO_BLOCKED)

    def leave(self, op: Builder, x: ir.Value) -> Any:
        blocks, height, width = (static_size(x, axis) for axis in (1, 2, 3))
        sizes = [0, blocks * self.channels, height, width]
        return op.Reshape(op.Transpose(x, perm=FROM_BLOCKED), sizes)


Layout = ChannelsLast | InBlocks

NHWC = Annotated[ir.Value, ChannelsLast()]
"""An image that the kernel takes or gives with its channels last."""


def layout_of(annotation: Any) -> Layout | None:
    """The layout that an annotation states, also if it is optional."""
    if isinstance(annotation, Blocked):
        return InBlocks(annotation.channels)
    if isinstance(annotation, ChannelsLast):
        return annotation
    return next(filter(None, map(layout_of, typing.get_args(annotation))), None)
