"""Freeing fixed axes of the inputs: trace them, mend the graph, and check the outcome."""

import functools
from collections.abc import Collection, Mapping

import onnx_ir as ir

from passwright import Context, Dim, Refusal, Value, describe, need
from passwright_standard.cleanup.inlining import inline_all
from passwright_standard.cleanup.noops import EliminateNopCast
from passwright_standard.folding.constants import FoldConstants
from passwright_standard.folding.shape_ops import EliminateShapeOp
from passwright_standard.interface import declared_shapes
from passwright_standard.interface.dynamic.doubts import doubts, refuse_unless_vouched
from passwright_standard.interface.dynamic.free_sizes import FreeSize
from passwright_standard.interface.dynamic.tracing import Trace
from passwright_standard.interface.names import shared_dim_names

Axes = Mapping[tuple[Value, int], str]  # the new name of each axis of an input
# By the name of a value: its sizes, with None for those that are freed.
Expected = dict[str | None, list[Dim | None]]


def free_axes(
    model: ir.Model, axes: Axes, vouched: Collection[str], setting: str, context: Context
) -> None:
    """Make these fixed axes dynamic, or raise `Refusal`. `setting` lists the `vouched` nodes."""
    graph = model.graph
    if model.functions:
        inline_all(model, context)
    for node in list(reversed(graph)):
        context.remove(node)
    sizes = _free_sizes(axes)
    trace = _traced(model, sizes, context)
    refuse_unless_vouched(doubts(graph, trace, context), vouched, setting)
    expected: Expected = {
        value.name: [None if axis in free else size for axis, size in enumerate(trace.shape(value))]
        for value, free in trace.free_axes().items()
    }
    declared_shapes.drop_doubtful_sizes(graph, context)
    # Last first, since a mend may read a value that an earlier one replaces.
    for node, mend in reversed(trace.mends.items()):
        if node.graph is not None and not context.rewrite(node, functools.partial(mend, node)):
            raise Refusal(f"{describe(node)} cannot be given a dynamic size at this opset")
    for (value, axis), name in axes.items():
        assert value.shape is not None
        declared_shapes.declare(value, [*value.shape[:axis], name, *value.shape[axis + 1 :]])
    _redeclare(graph, expected, context)
    for size in sorted({each.old for each in sizes} - {1}):
        context.assume(f"the exporter left out no node that does nothing at the size {size}")


def _traced(model: ir.Model, sizes: list[FreeSize], context: Context) -> Trace:
    """Arithmetic on shapes that cannot be followed may still fold away.

    That is safe for sizes of 1 alone, where each sample is to get what it got by itself.
    """
    try:
        return Trace(model.graph, sizes, context)
    except Refusal:
        if any(size.old > 1 for size in sizes):
            raise
    while sum(
        each().run(model, context) for each in (EliminateShapeOp, FoldConstants, EliminateNopCast)
    ):
        context.refresh()
    return Trace(model.graph, sizes, context)


def _free_sizes(axes: Axes) -> list[FreeSize]:
    sizes: list[FreeSize] = []
    old_by_name: dict[str, int] = {}
    for (value, axis), name in axes.items():
        assert value.shape is not None
        old = value.shape[axis]
        assert isinstance(old, int)
        need(not value.is_initializer(), f"{value.name!r} has a default, whose shape is fixed")
        need(old > 0, f"{value.name!r} is empty, so its size cannot be traced")
        first = old_by_name.setdefault(name, old)
        need(first == old, f"{name!r} would name sizes that are now {first} and {old}")
        sizes.append(FreeSize(value, axis, old, name))
    return sizes


def _redeclare(graph: ir.Graph, expected: Expected, context: Context) -> None:
    """Declare the new shapes, once the shape analysis agrees with the trace."""
    for value in declared_shapes.declared_results(graph, context):
        if value.graph is graph and value.name in expected:
            sizes = expected[value.name]
            declared = value.shape if value.shape and len(value.shape) == len(sizes) else None
            dims = declared or ir.Shape([None] * len(sizes))
            kept = [None if size is None else dim for size, dim in zip(sizes, dims)]
            declared_shapes.declare(value, kept)
    context.refresh()
    names = shared_dim_names(graph, context)
    for node in graph:
        for value in node.outputs:
            if value.name not in expected:
                continue
            found = context.fact(value).shape or ()
            for size, new in zip(expected[value.name], found):
                if size is None:
                    need(not isinstance(new, int), f"{describe(node)} would keep its size of {new}")
                elif isinstance(size, int):
                    need(new == size, f"{describe(node)} might not keep its size of {size}")
            if value.shape is not None and len(value.shape) == len(found):
                dims = ir.Shape([names.get(new, dim) for new, dim in zip(found, value.shape)])
                declared_shapes.declare(value, list(dims))
    context.refresh()
