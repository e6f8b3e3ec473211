"""Indexing across a batch of 1, as exporters write `mask[rows, columns]`.

Such indices can only point into the one sample, so each sample of a larger batch gets them alike.
"""

import onnx_ir as ir

from passwright import Builder, Value, inputs, shape
from passwright_standard.interface.dynamic.free_sizes import Factor, FreeAxes
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.interface.dynamic.replacements import Mend


def trace_lookup(site: Site, data: FreeAxes, indices: FreeAxes) -> tuple[FreeAxes, Mend] | None:
    """The free axes and the mend of a Gather or a GatherND, if it is such a lookup."""
    if list(data) != [0] or len(data[0]) != 1 or len(site.shape(1)) < 2 or site.shape(1)[0] != 1:
        return None
    [factor] = data[0]
    if factor.size.old != 1 or factor.outer != 1:
        return None
    result: FreeAxes = {0: (Factor(factor.size),)}
    if site.node.op_type == "Gather":
        is_static = all(isinstance(size, int) and size for size in site.shape())
        return (
            (result, _gather_in_each)
            if is_static and site.attr("axis") in (0, -len(site.shape())) and not indices
            else None
        )
    coordinates = site.shape(1)[-1]
    has_others = isinstance(coordinates, int) and coordinates > 1 and not site.attr("batch_dims")
    is_paired = not indices or indices == result
    return (
        (result, _gather_nd_in_each) if has_others and is_paired and factor.is_whole_axis else None
    )


def _gather_in_each(node: ir.Node, op: Builder) -> Value:
    """Gather(rows of all samples, i) → Gather(Reshape(rows, [-1, ...]), i[0], axis=1)."""
    data, indices = filter(None, inputs(node))
    return op.Gather(op.Reshape(data, [-1, *shape(data)]), op.Squeeze(indices, [0]), axis=1)


def _gather_nd_in_each(node: ir.Node, op: Builder) -> Value:
    """GatherND(x, i) → GatherND(x, i[..., 1:] for each sample, batch_dims=1)."""
    data, indices = filter(None, inputs(node))
    sizes = shape(indices)
    within = op.Slice(indices, [1], [sizes[-1]], [len(sizes) - 1])
    batch = op.Concat(op.Gather(op.Shape(data), [0]), op.constant([1] * len(sizes[1:])), axis=0)
    return op.GatherND(data, op.Expand(within, batch), batch_dims=1)
