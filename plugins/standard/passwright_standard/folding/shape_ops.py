"""Arithmetic on shapes: decided where it can be, and otherwise done once."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    Dim,
    Pass,
    Refusal,
    RulePass,
    Value,
    attr,
    axis,
    const,
    fact,
    need,
    rule,
    shape,
)
from passwright_standard._common.scopes import in_scope_order
from passwright_standard._common.views import constant_target

_LOOKBACK = 6  # nodes between a Concat and its user, as many as exporters write for a Pad
_MAX_SCALE = 64  # a power of 2, so that multiples of its reciprocal are exact


class EliminateShapeOp(
    RulePass, name="eliminate_shape_op", stage="simplify", kind="replace", improves="compute"
):
    """Replace a small integer or boolean tensor by a constant if it is the same for every input.

    That covers Shape and Size, what is gathered or sliced from them, and comparisons of sizes.
    A list of sizes that is only shuffled after its Concat is made in its final order.
    """

    @rule(
        """
        y = (Shape | Size | Gather | Slice | Cast | Sub | Div | Mod | Min | Max | Where | And | Or
            | Equal | Less | LessOrEqual | Greater | GreaterOrEqual | ReduceProd)(*inputs, **_)
        """
    )
    def decided(self, op: Builder, y: Value, inputs: list[Value | None]) -> Value:
        """Arithmetic on shapes whose result is the same for every input → a constant"""
        dtype, sizes, content, _ = fact(y)
        need(content is not None, "the result is not a small tensor of integers")
        need(
            len(inputs) == 1 or not all(map(const, filter(None, inputs))),
            "all inputs are constant, which fold_constants handles",
        )
        need(
            all(isinstance(each, int) for each in content or ()), "the result depends on the input"
        )
        return op.constant(np.reshape(np.array(content, np.int64), sizes), dtype)

    @rule(
        """
        listed = (Concat | Reshape | Transpose | Slice)(*_, **_)
        y = (Reshape | Slice | Gather | Abs)(listed, *_, **_) | Where(_, _, listed)
        """,
        shared=True,
    )
    def rearranged(self, op: Builder, y: Value) -> Value:
        """Slice(Concat(sizes)), or another shuffle → Concat(the sizes in their final order)"""
        dtype, sizes, content, _ = fact(y)
        need(
            content and dtype == ir.DataType.INT64 and len(sizes or ()) == 1,
            "the result is not a list of sizes",
        )
        pieces = _concatenated_sizes(y)
        wanted = [size for size in content or () if not isinstance(size, int)]
        need(wanted and pieces.keys() >= set(wanted), "no Concat upstream has these sizes")
        parts: list[Value | list[int]] = []
        for is_fixed, group in itertools.groupby(content or (), lambda n: isinstance(n, int)):
            run = list(group)
            parts += [list(map(int, run))] if is_fixed else [pieces[size] for size in run]
        return op.Concat(*parts, axis=0)


def _concatenated_sizes(value: Value) -> dict[Dim, Value]:
    """The single sizes that go into a Concat shortly before `value`."""
    pieces: dict[Dim, Value] = {}
    level = [value]
    for _ in range(_LOOKBACK):
        nodes = dict.fromkeys(
            node for each in level if fact(each).content and (node := each.producer())
        )
        level = [each for node in nodes for each in node.inputs if each is not None]
        for each in (v for node in nodes if node.op_type == "Concat" for v in node.inputs if v):
            dtype, sizes, content, _ = fact(each)
            if content and (dtype, sizes) == (ir.DataType.INT64, (1,)):
                pieces.setdefault(content[0], each)
    return pieces


class FuseConcatIntoReshape(
    RulePass, name="fuse_concat_into_reshape", stage="simplify", kind="fuse", improves="compute"
):
    """Make computed targets of Reshape, Expand and Resize constant, where that can say the same."""

    @rule("y = Reshape(x, target, allowzero=_)")
    def reshape(self, op: Builder, y: Value, x: Value, target: Value) -> Value:
        """Reshape(x, a computed target) → Reshape(x, a constant with 0 and -1)"""
        need(const(target) is None, "Reshape's target is constant already")
        return op.Reshape(x, constant_target(fact(x).shape, shape(y)))

    @rule("y = Expand(x, target)")
    def expand(self, op: Builder, y: Value, x: Value, target: Value) -> Value:
        """Expand(x, a computed target) → Expand(x, a constant with 1)"""
        need(
            any(not isinstance(n, int) for n in fact(target).content or ()),
            "Expand's target has no dynamic size",
        )
        own = [1] * (len(shape(y)) - len(shape(x))) + list(shape(x))
        return op.Expand(x, [1 if size == had else size for size, had in zip(shape(y), own)])

    @rule("node = Resize(x, roi, _, sizes, keep_aspect_ratio_policy='stretch', **_)")
    def resize(
        self, op: Builder, node: ir.Node, x: Value, roi: Value | None, sizes: Value
    ) -> Value:
        """Resize(x, computed sizes) → Resize(x, constant scales)"""
        content = fact(sizes).content or ()
        need(not all(isinstance(n, int) for n in content), "Resize's sizes are fixed or not known")
        mode = attr(node, "coordinate_transformation_mode")
        need(mode != "tf_crop_and_resize", "Resize's scales would refer to the cropped region")
        old = [shape(x)[axis(x, each)] for each in attr(node, "axes") or range(len(shape(x)))]
        need(len(old) == len(content), "Resize has not one size for each axis")
        scales = np.array(list(map(_exact_scale, old, content)), np.float32)
        return op.remake(node, x, roi, scales)


def _exact_scale(old: Dim, new: Dim) -> float:
    """`new / old`, if that is one number for every input and no runtime has to round it."""
    if isinstance(old, int) and isinstance(new, int):
        need(old > 0 and new > 0, "Resize has an empty axis")
        need(new * _MAX_SCALE % old == 0, "a scale of Resize would be rounded")
        return new / old
    for scale in range(1, _MAX_SCALE + 1):
        if old * scale == new:
            return scale
        if old == new * scale and _MAX_SCALE % scale == 0:
            return 1 / scale
    raise Refusal("a size of Resize is not a fixed multiple of the input's")


class ReuseSizes(
    Pass,
    name="reuse_sizes",
    stage="simplify",
    after=["*"],
    before=["eliminate_duplicate_initializer"],
    kind="nop",
    improves="compute",
):
    """Compute equal sizes once, and take lists of sizes straight from a Shape that has them."""

    def run(self, model: ir.Model, context: Context) -> int:
        count = 0
        for node, seen in in_scope_order(model, context):
            if len(node.outputs) != 1 or context.is_exposed(node.outputs[0]):
                continue
            [value] = node.outputs
            dtype, sizes, content, _ = context.fact(value)
            if not content or all(isinstance(each, int) for each in content):
                continue
            twin = seen.get((dtype, sizes, content))
            if twin is not None and twin.graph is not None:
                context.replace(value, twin.outputs[0])
                count += 1
                continue
            sources = [seen.get(size) for size in content if not isinstance(size, int)]
            source = next((s for s in sources if s and _supplies(context, s, content)), None)
            if source and dtype == ir.DataType.INT64 and not _is_direct(node):
                count += context.rewrite(node, functools.partial(_gather, source.outputs[0], value))
            seen[dtype, sizes, content] = node
            if node.op_type == "Shape":
                lacking = [size for size in content if size not in seen or seen[size].graph is None]
                seen.update(dict.fromkeys(lacking, node))
        return count


def _supplies(context: Context, source: ir.Node, content: Sequence[Dim]) -> bool:
    return source.graph is not None and set(content) <= set(
        context.fact(source.outputs[0]).content or ()
    )


def _is_direct(node: ir.Node) -> bool:
    """Whether the node is a Shape, or a single step away from one."""
    sources = [value.producer() for value in node.inputs if value is not None]
    computed = [each.op_type for each in sources if each is not None and each.op_type != "Constant"]
    return node.op_type == "Shape" or computed == ["Shape"]


def _gather(sizes: Value, wanted: Value, op: Builder) -> Value:
    available, content = fact(sizes).content or (), fact(wanted).content or ()
    indices = np.array([available.index(size) for size in content], np.int64)
    return op.Gather(sizes, indices.reshape(shape(wanted)))
