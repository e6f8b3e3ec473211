"""Slices and Gathers that keep a small part of one axis."""

import dataclasses
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright import Builder, Dim, Value, attr, axis, need, rank, shape
from passwright_standard._common.slices import Cut, slice_cuts
from passwright_standard.layout.axes import operand, standard_name

_FEW = 16  # rows that count as a small part of an axis whose size is dynamic
_LONG = 2**30  # a size at which a Slice takes all that it ever will, unless it grows with the axis


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which rows are kept. They can be taken from any value that has the same axis."""

    axis: int
    """The axis of the node's input."""
    rows: Cut | Value
    """A Slice's bounds, or a Gather's indices."""
    sizes: tuple[Dim, ...]
    """What stands in the place of the axis afterwards: one size, or none for a single index."""
    later: Sequence[Cut] = ()
    """What the Slice cuts on other axes."""

    @property
    def drops_axis(self) -> bool:
        return not self.sizes

    def take(self, op: Builder, value: Value, along: int) -> Value:
        if isinstance(self.rows, Cut):
            return sliced(op, value, [self.rows._replace(axis=along)])
        return op.Gather(value, self.rows, axis=along)

    def shape_of(self, value: Value, along: int) -> tuple[Dim, ...]:
        """The shape that `take` gives."""
        return (*shape(value)[:along], *self.sizes, *shape(value)[along + 1 :])


def sliced(op: Builder, value: Value, cuts: Sequence[Cut]) -> Value:
    if not cuts:
        return value
    axes, starts, ends, steps = map(list, zip(*cuts))
    return op.Slice(value, starts, ends, axes, None if set(steps) == {1} else steps)


def selections(node: ir.Node) -> Iterator[Selection]:
    """One for each axis of which a Slice or Gather keeps at most half."""
    x, y = operand(node), node.outputs[0]
    if standard_name(node) == "Gather":
        along, indices = axis(x, attr(node, "axis")), operand(node, 1)
        need(rank(indices) <= 1, "Gather's indices have several axes")
        count = shape(indices)[0] if rank(indices) else 1
        need(_is_small_part(count, shape(x)[along]), "Gather may keep more than half of the axis")
        yield Selection(along, indices, shape(indices))
        return
    cuts = slice_cuts(node)
    need(all(cut.step > 0 for cut in cuts), "Slice runs backwards")
    for cut in cuts:
        along = axis(x, cut.axis)
        size = shape(x)[along]
        count = len(range(size if isinstance(size, int) else _LONG)[cut.start : cut.end : cut.step])
        if _is_small_part(count, size):
            others = [each for each in cuts if each is not cut]
            yield Selection(along, cut, (shape(y)[along],), others)


def _is_small_part(count: Dim, size: Dim) -> bool:
    most = size // 2 if isinstance(size, int) else _FEW
    return isinstance(count, int) and 0 < count <= most
