"""Operators that repeat, pad or rearrange a tensor, as simpler ones that move data."""

import math

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Refusal,
    Value,
    assume,
    attr,
    axis,
    const,
    dtype,
    inputs,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard._common.sizes import size_of
from passwright_standard.legalize.indexing import MAX_PIECES, picked
from passwright_standard.legalize.many_axes import permuted
from passwright_standard.legalize.operands import (
    integers,
    joined,
    reshaped,
)
from passwright_standard.opset.operands import NONEMPTY, is_absent

# The coordinate and rounding modes under which a whole factor repeats each element.
_REPEATING_MODES = {
    ("asymmetric", "floor"),
    *(
        (coordinates, rounding)
        for coordinates in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    ),
}


@rule("Tile(x, repeats)")
def tile(op: Builder, x: Value, repeats: Value) -> Value:
    """Tile(x) → Concat(x, x, ...) on each axis, or Expand where the size is 1"""
    for along, count in enumerate(integers(repeats, "Tile's repeats").tolist()):
        if count > 1 and shape(x)[along] == 1 and op.has("Expand"):
            x = op.Expand(x, [count, *[1] * (rank(x) - along - 1)])
        else:
            need(0 < count <= MAX_PIECES, f"Tile does not make 1 to {MAX_PIECES} copies")
            x = joined(op, [x] * count, along)
    return x


@rule("y = Expand(x, _)")
def expand(op: Builder, x: Value, y: Value) -> Value:
    """Expand(x) → Tile(x), if the axes that grow have fixed sizes"""
    if added := rank(y) - rank(x):
        x = op.Unsqueeze(x, list(range(added)))
    repeats = [
        1 if old == new else static_size(y, along) // static_size(x, along)
        for along, (old, new) in enumerate(zip(shape(x), shape(y)))
    ]
    return op.Tile(x, repeats) if math.prod(repeats) > 1 else x


@rule("Expand(x, sizes)")
def expand_by_product(op: Builder, x: Value, sizes: Value) -> Value:
    """Expand(x, sizes) → x * ConstantOfShape(sizes, 1)"""
    ones = op.ConstantOfShape(sizes, value=np.ones(1, dtype(x)))
    return op.And(x, ones) if dtype(x) == np.bool_ else op.Mul(x, ones)


@rule("ConstantOfShape(sizes, value=fill)")
def constant_of_shape(op: Builder, sizes: Value, fill: ir.TensorProtocol | None) -> Value:
    """ConstantOfShape(sizes) → Expand(the value, sizes)"""
    return op.Expand(op.constant(0.0 if fill is None else fill.numpy().reshape(())), sizes)


@rule("Pad(x, pads, fill, axes, mode=mode)")
def pad(
    op: Builder, x: Value, pads: Value, fill: Value | None, axes: Value | None, mode: str
) -> Value:
    """Pad(x) → Concat of x and constants, or of Slices of x"""
    amounts = integers(pads, "Pad's amounts").reshape(2, -1).tolist()
    listed = range(rank(x)) if axes is None else integers(axes, "Pad's axes").tolist()
    for index, before, after in zip(listed, *amounts):
        along = axis(x, index)
        head, tail = (
            [_margin(op, x, along, width, fill, mode, is_head=is_head)] if width > 0 else []
            for width, is_head in ((before, True), (after, False))
        )
        x = joined(op, [*head, x, *tail], along)
        if min(before, after) < 0:  # last, since it may reach into the other side's margin
            need(mode == "constant" or max(before, after) <= 0, "Pad crops an axis that it copies")
            end = after if after < 0 else np.iinfo(np.int64).max
            x = op.Slice(x, [max(-before, 0)], [end], [along])
    return x


def _margin(
    op: Builder, x: Value, along: int, width: int, fill: Value | None, mode: str, *, is_head: bool
) -> Value:
    if mode == "constant":
        need(dtype(x).kind != "O", "Pad's input holds strings")
        value = op.constant(0, dtype(x)) if fill is None else op.Cast(fill, to=dtype(x))
        sizes = [size_of(op, x, index) for index in range(rank(x))]
        sizes[along] = op.constant([width])
        return op.Expand(value, joined(op, sizes, 0))
    sources = {
        "edge": ([0] * width, [-1] * width),
        "reflect": (range(width, 0, -1), range(-2, -2 - width, -1)),
        "wrap": (range(-width, 0), range(width)),
    }
    need(mode in sources, f"Pad has the mode {mode!r}")
    if mode == "wrap":  # it may go round several times
        need(width <= static_size(x, along), "Pad wraps by more than the size of the axis")
    return picked(op, x, list(sources[mode][0 if is_head else 1]), along)


@rule('node = (Resize | Upsample)(x, *_, mode="nearest", **_)')
def nearest_resize(op: Builder, node: ir.Node, x: Value) -> Value:
    """Resize(x, mode="nearest") → Reshape(Expand(Reshape(x))), for whole factors"""
    if op.opset >= 11:
        modes = attr(node, "coordinate_transformation_mode"), attr(node, "nearest_mode")
        need(modes in _REPEATING_MODES, "Resize's coordinate and rounding modes shift the elements")
    for along, factor in _factors(op, node, x).items():
        need(factor >= 1 and factor % 1 == 0, f"{node.op_type} does not enlarge by whole factors")
        x = _repeated(op, x, along, int(factor)) if factor > 1 else x
    return x


def _factors(op: Builder, node: ir.Node, x: Value) -> dict[int, float]:
    """By how much each axis grows."""
    scales = [*inputs(node), None, None][1 if op.opset < 11 else 2]
    axes = [axis(x, index) for index in attr(node, "axes") or range(rank(x))]
    if op.opset < 9:
        return dict(zip(axes, attr(node, "scales")))
    if not is_absent(scales):
        if (known := const(scales)) is None:
            raise Refusal(f"{node.op_type}'s scales are not constant")
        return dict(zip(axes, known.tolist()))
    policy = attr(node, "keep_aspect_ratio_policy")
    need(policy in (None, "stretch"), "Resize keeps the aspect ratio")
    y = node.outputs[0]
    changed = [index for index in axes if shape(x)[index] != shape(y)[index]]
    return {index: static_size(y, index) / static_size(x, index) for index in changed}


def _repeated(op: Builder, x: Value, along: int, count: int) -> Value:
    """Each element `count` times in a row."""
    sizes = list(shape(x))
    if all(isinstance(size, int) for size in sizes):
        rows = reshaped(op, x, [math.prod(sizes[: along + 1]), 1, math.prod(sizes[along + 1 :])])
        sizes[along] *= count
        return reshaped(op, op.Expand(rows, [count, 1]), sizes)
    assume(NONEMPTY)
    wide = op.Expand(op.Unsqueeze(x, [along + 1]), [count, *[1] * (rank(x) - along - 1)])
    later = [size_of(op, x, index) for index in range(along + 1, rank(x))]
    return op.Reshape(wide, joined(op, [op.constant([*[0] * along, -1]), *later], 0))


@rule("y = DepthToSpace(x, blocksize=block, mode=mode)")
def depth_to_space(op: Builder, x: Value, y: Value, block: int, mode: str) -> Value:
    """DepthToSpace(x) → Reshapes and Transposes"""
    batch, (channels, height, width) = shape(x)[0], (static_size(x, i) for i in (1, 2, 3))
    channels //= block * block
    if mode == "CRD":
        sizes, order = [batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]
    else:
        sizes, order = [batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]
    return reshaped(op, permuted(op, x, sizes, order), shape(y))


@rule("y = SpaceToDepth(x, blocksize=block)")
def space_to_depth(op: Builder, x: Value, y: Value, block: int) -> Value:
    """SpaceToDepth(x) → Reshapes and Transposes"""
    batch, (channels, height, width) = shape(x)[0], (static_size(x, i) for i in (1, 2, 3))
    sizes = [batch, channels, height // block, block, width // block, block]
    return reshaped(op, permuted(op, x, sizes, [0, 3, 5, 1, 2, 4]), shape(y))


DECOMPOSITIONS = [
    tile,
    expand,
    expand_by_product,
    constant_of_shape,
    pad,
    nearest_resize,
    depth_to_space,
    space_to_depth,
]
