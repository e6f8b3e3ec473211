"""Letting one buffer of the final length be both the input and the output of a cache."""

import functools
from typing import Any

import onnx_ir as ir

from passwright import Builder, Context, Pass, Refusal, Value, attr, fact, inputs, need, shape

IN_PLACE = "passwright.cache_in_place"  # in the metadata of a model that takes such a buffer
_PASTS, _BIAS = slice(3, 5), 10  # among the inputs of GroupQueryAttention


class UpdateCacheInPlace(
    Pass,
    name="ort.update_cache_in_place",
    stage="fuse",
    after=["ort.fuse_cached_attention"],
    kind="other",
    improves="both",
):
    """Take the length of the past from the attention mask, and not from the cache's shape.

    GroupQueryAttention then writes the new positions into a longer buffer, and copies nothing.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        state = {each.input for each in context.state}
        caches = [value for value in model.graph.inputs if value.name in state]
        users = list(dict.fromkeys(user for cache in caches for user in cache.consumers()))
        layers = [node for node in users if node.op_type == "GroupQueryAttention"]
        if not layers or IN_PLACE in model.metadata_props:
            return 0
        try:
            mask, tokens = _common_mask(caches, layers), _new_positions(model.graph, layers)
            need(all(node.graph is model.graph for node in layers), "attention is in a subgraph")
        except Refusal as refusal:
            context.refuse(layers[0], str(refusal))
            return 0
        for node in (each for each in users if each not in layers):
            if not context.rewrite(node, functools.partial(_on_past, node, caches, mask, *tokens)):
                return 1
        context.assume(f"{mask.name} covers the cache and the new tokens")
        model.metadata_props[IN_PLACE] = "true"
        return 1


def covering_mask(bias: Value) -> Value | None:
    """The input of `[batch, past + new]` from which a bias is computed, if there is one.

    It has a length of its own, and nothing lengthens it on the way.
    """
    found, seen, pending = set(), set(), [(bias, False)]
    while pending:
        value, is_lengthened = pending.pop()
        if (value, is_lengthened) in seen:
            continue
        seen.add((value, is_lengthened))
        node = value.producer()
        if node is None and value.is_graph_input() and "mask" in (value.name or "").lower():
            found.add((value, is_lengthened))
        elif node is not None and node.op_type not in ("Shape", "Size"):
            is_lengthened |= node.op_type in ("Concat", "Pad", "Tile", "Resize")
            pending += [(each, is_lengthened) for each in node.inputs if each is not None]
    if len(found) != 1:
        return None
    [(mask, is_lengthened)] = found
    sizes = fact(mask).shape or ()
    others = [each for each in mask.graph.inputs if each is not mask] if mask.graph else []
    if is_lengthened or len(sizes) != 2 or isinstance(sizes[1], int):
        return None
    return None if any(sizes[1] in (fact(each).shape or ()) for each in others) else mask


def _common_mask(caches: list[Value], layers: list[ir.Node]) -> Value:
    taken = {value for node in layers for value in node.inputs[_PASTS]}
    need(taken == set(caches), "GroupQueryAttention does not take every cache")
    is_read = any(value.uses() for node in layers for value in node.outputs[1:])
    need(not is_read, "a node reads the updated cache")
    biases = {node.inputs[_BIAS] if len(node.inputs) > _BIAS else None for node in layers}
    mask, *others = {bias and covering_mask(bias) for bias in biases}
    if mask is None or others:
        raise Refusal("no attention mask tells how many positions the cache holds")
    return mask


def _new_positions(graph: ir.Graph, layers: list[ir.Node]) -> tuple[Value, int]:
    """An input and its axis whose size is the number of positions that every layer appends."""
    counts = {shape(queries)[1] for node in layers if (queries := node.inputs[0])}
    for value in graph.inputs:
        for axis, size in enumerate(fact(value).shape or ()):
            if counts == {size}:
                return value, axis
    raise Refusal("no input tells how many positions are new")


def _on_past(
    node: ir.Node, caches: list[Value], mask: Value, tokens: Value, axis: int, op: Builder
) -> Any:
    """The node on the filled part of each buffer. A cache that is no longer stays whole."""
    past = op.Sub(op.Gather(op.Shape(mask), [1]), op.Gather(op.Shape(tokens), [axis]))
    if node.op_type != "Shape":
        given = (op.Slice(x, [0], past, [2]) if x in caches else x for x in inputs(node))
        return op.remake(node, *given)
    sizes = [op.Gather(op.Shape(node.inputs[0]), [each]) for each in range(4)]
    sizes[2] = op.Min(sizes[2], past)
    return op.Concat(*sizes[attr(node, "start") or 0 : attr(node, "end")], axis=0)
