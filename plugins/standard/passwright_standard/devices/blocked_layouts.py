"""Keeping images in a blocked layout through the elementwise nodes between two kernels.

The Reshape that ends the layout moves down to the one that starts it again. They cancel, and
`move_transposes` then does the same for the Transposes beside them.
"""

import functools
import math

import onnx_ir as ir

from passwright import Builder, Context, Trait, Value, attr, const, need, rank, shape, traits

_BY_ELEMENT = Trait.ELEMENTWISE | Trait.UNARY
_FROM_BLOCKED = [0, 1, 4, 2, 3]


def keep_blocked(context: Context) -> int:
    """Returns the number of nodes that now work on blocks."""
    count = 0
    for node in context.nodes():
        if traits(node) & _BY_ELEMENT and any(map(_blocks_behind, node.inputs)):
            count += context.rewrite(node, functools.partial(_on_blocks, node))
    return count


def _blocks_behind(x: Value | None) -> Value | None:
    """The `[N, C / 8, 8, H, W]` tensor that `x` is a view of, if that comes from a kernel."""
    view = x.producer() if x else None
    if view is None or view.op_type != "Reshape" or view.domain:
        return None
    source = view.inputs[0]
    while (node := source.producer() if source else None) and traits(node) & _BY_ELEMENT:
        source = next((value for value in node.inputs if value and not const(value)), None)
    order = attr(node, "perm") if node and node.op_type == "Transpose" else None
    return view.inputs[0] if list(order or ()) == _FROM_BLOCKED else None


def _on_blocks(node: ir.Node, op: Builder) -> Value:
    [y, *_] = node.outputs
    blocks = next(filter(None, map(_blocks_behind, node.inputs)))
    batch, count, size, *image = shape(blocks)
    need(shape(y) == (batch, count * size, *image), "the result is not the blocked image")
    need(all(isinstance(each, int) for each in shape(y)[1:]), "the image's sizes are not fixed")

    def operand(x: Value | None) -> Value | None:
        if x is None or (const(x) and math.prod(shape(x)) == 1):
            return x
        if (behind := _blocks_behind(x)) and shape(behind)[1:3] == (count, size):
            need(shape(behind)[3:] == shape(x)[2:], "a Reshape does more than end the layout")
            return behind
        need(const(x), f"an operand of {node.op_type} is not in the blocked layout")
        first, channels, *rest = (1,) * (4 - rank(x)) + shape(x)
        return op.Reshape(x, [first, *((1, 1) if channels == 1 else (count, size)), *rest])

    return op.Reshape(op.remake(node, *map(operand, node.inputs)), [0, *shape(y)[1:]])
