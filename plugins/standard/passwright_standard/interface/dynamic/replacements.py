"""Replacements that compute what a node did at the old sizes, and also hold for other sizes."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright import Builder, Value, inputs, shape
from passwright_standard.interface.dynamic.free_sizes import Factor

Mend = Callable[[ir.Node, Builder], Any]
# One element of a list of sizes: a number, the factors of an axis, or None for the present one.
Element = int | tuple[Factor, ...] | None


@dataclasses.dataclass
class Reshaping:
    """Reshape(x, old sizes) → Reshape(x, sizes computed at run time). Squeeze likewise."""

    elements: Sequence[Element]
    old_sizes: Sequence[Any]

    def __call__(self, node: ir.Node, op: Builder) -> Value:
        x, *settings = inputs(node)
        present = settings[0] if node.op_type == "Reshape" else None
        return op.Reshape(x, _sizes(op, self.elements, self.old_sizes, present))


@dataclasses.dataclass
class NewSizes:
    """Resize or Expand to old sizes → the same operator, to sizes computed at run time."""

    index: int
    elements: Sequence[Element]
    old_sizes: Sequence[Any]

    def __call__(self, node: ir.Node, op: Builder) -> Any:
        operands = list(inputs(node))
        operands[self.index] = _sizes(op, self.elements, self.old_sizes, operands[self.index])
        return op.remake(node, *operands)


@dataclasses.dataclass
class Moving:
    """Reshape that moves an axis of size 1 → Reshapes and Transposes that move any size."""

    outer: int  # the product of the sizes before the free one
    target: int
    old_sizes: Sequence[int]

    def __call__(self, node: ir.Node, op: Builder) -> Value:
        inner = math.prod(self.old_sizes) // self.outer
        exposed = op.Reshape(inputs(node)[0], [self.outer, -1, inner])
        others = [size for axis, size in enumerate(self.old_sizes) if axis != self.target]
        leading = op.Reshape(op.Transpose(exposed, perm=[1, 0, 2]), [-1, *others])
        order = list(range(1, len(self.old_sizes)))
        order.insert(self.target, 0)
        return op.Transpose(leading, perm=order)


@dataclasses.dataclass
class Stretching:
    """Op(x, c) → Op(x, c repeated to the sizes of x).

    Both tables are by operand and axis. An operand that is uniform is cut to one slice and
    `expanded`, unless it can broadcast. One that holds a sample's worth of data is `tiled`.
    """

    expanded: dict[int, dict[int, Element]] = dataclasses.field(default_factory=dict)
    tiled: dict[int, dict[int, Element]] = dataclasses.field(default_factory=dict)

    def __call__(self, node: ir.Node, op: Builder) -> Any:
        operands: list[Any] = list(inputs(node))
        for index, axes in self.expanded.items():
            operands[index] = _expanded(op, operands[index], axes)
        for index, axes in self.tiled.items():
            once = [1] * len(shape(operands[index]))
            repeats = [axes.get(axis, 1) for axis in range(len(once))]
            operands[index] = op.Tile(operands[index], _sizes(op, repeats, once, None))
        return op.remake(node, *operands, outputs=len(node.outputs))


def _expanded(op: Builder, value: Value, axes: Mapping[int, Element]) -> Value:
    old_sizes = shape(value)
    if long := [axis for axis in axes if old_sizes[axis] != 1]:
        value = op.Slice(value, [0] * len(long), [1] * len(long), long)
    elements = [axes.get(axis, 1) for axis in range(len(old_sizes))]
    if all(element == 1 for element in elements):
        return value
    return op.Expand(value, _sizes(op, elements, old_sizes, None))


def _sizes(
    op: Builder, elements: Sequence[Element], old_sizes: Sequence[Any], present: Value | None
) -> Value:
    parts = []
    for index, element in enumerate(elements):
        if element is None:
            parts.append(op.Slice(present, [index], [index + 1]))
        elif isinstance(element, int):
            parts.append(op.constant([element]))
        else:
            parts.append(_size_at_run_time(op, element, old_sizes[index]))
    return op.Concat(*parts, axis=0)


def _size_at_run_time(op: Builder, factors: Sequence[Factor], old_size: int) -> Value:
    result, *others = [op.Gather(op.Shape(each.size.source), [each.size.axis]) for each in factors]
    for other in others:
        result = op.Mul(result, other)
    rest = old_size // math.prod(each.size.old for each in factors)
    return result if rest == 1 else op.Mul(result, [rest])
