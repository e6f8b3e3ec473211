"""Attention that appends to its key/value cache itself."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    Pass,
    Refusal,
    Trait,
    Value,
    attr,
    dtype,
    fact,
    inputs,
    merge_heads,
    need,
    rank,
    repeat_heads,
    shape,
    split_heads,
    static_size,
    traits,
)
from passwright_ort import operators as ort
from passwright_ort.attention import hidden_rows, with_heads_apart
from passwright_ort.causality import hides_future
from passwright_ort.in_place import covering_mask
from passwright_ort.releases import NOT_CAUSAL, QUERY_SEQLENS, Release, release_for

_STANDARD_FORM = {"is_causal": 0, "softcap": 0.0}


class FuseCachedAttention(
    Pass,
    name="ort.fuse_cached_attention",
    stage="fuse",
    needs=["recognize_attention"],
    after=["recognize_attention", "ort.fuse_rotary_embedding"],
    before=["fuse_attention", "ort.fuse_attention"],
    repeats=True,
    kind="fuse",
    improves="both",
):
    """Have GroupQueryAttention take the cache, so that no Concat or Expand copies it."""

    any_batch: Annotated[
        bool, "A batch may add several tokens to a cache in one step, which needs onnxruntime 1.32"
    ] = True
    release: Annotated[
        str | None, "The oldest onnxruntime that is to run the result; by default the installed one"
    ] = None

    def run(self, model: ir.Model, context: Context) -> int:
        state = {each.input for each in context.state}
        caches = {value for value in model.graph.inputs if value.name in state}
        count, release = 0, release_for(self.release) if caches else None
        for node in context.nodes() if caches else ():
            if node.op_type == "Attention" and node.domain in ("", "passwright"):
                try:
                    layer = _Layer.of(node, caches)
                    # The kernel takes several new tokens after a past in a batch only with
                    # `query_seqlens`, and takes that only if it is causal.
                    batch, _, new, _ = shape(layer.q)
                    counts_queries = self.any_batch and 1 not in (batch, new)
                    _need_release(context, release, QUERY_SEQLENS if counts_queries else NOT_CAUSAL)
                    count += _fuse(context, layer, counts_queries)
                except Refusal as refusal:
                    context.refuse(node, str(refusal))
        return count


@dataclasses.dataclass(frozen=True)
class _Cache:
    """`whole = Concat(past, new)`."""

    whole: Value
    past: Value
    new: Value

    @classmethod
    def of(cls, whole: Value | None, caches: set[Value]) -> "_Cache":
        node = whole.producer() if whole else None
        if whole is None or node is None or node.op_type != "Concat" or len(node.inputs) != 2:
            raise Refusal("Attention's keys or values are not a Concat of a cache and new ones")
        past, new = node.inputs
        need(rank(whole) == 4 and attr(node, "axis") in (2, -2), "Concat does not append positions")
        if past is None or new is None or past not in caches:
            raise Refusal("the Concat before Attention does not start with the model's state")
        return cls(whole, past, new)


@dataclasses.dataclass(frozen=True)
class _Layer:
    """An attention whose keys and values grow by one for each query."""

    node: ir.Node
    q: Value
    keys: _Cache
    values: _Cache
    mask: Value | None

    @classmethod
    def of(cls, node: ir.Node, caches: set[Value]) -> "_Layer":
        q, k, v, mask, *others = *inputs(node), None
        keys, values = _Cache.of(k, caches), _Cache.of(v, caches)
        assert q is not None
        if not node.domain:
            is_plain = all(attr(node, name) == value for name, value in _STANDARD_FORM.items())
            need(is_plain and not any(others), "Attention is causal, capped, or has further inputs")
            need(attr(node, "scale") != 0, "Attention's scale is 0")
        need(dtype(q) in (np.float32, np.float16), "Attention is not in float32 or float16")
        need(dtype(q) == dtype(values.past), "Attention's values have another type")
        need(keys.past is not values.past, "Attention's keys are also its values")
        need(static_size(q, 3) % 8 == 0, "Attention's head size is not a multiple of 8")
        need(shape(q)[3] == shape(values.new)[3], "Attention's values have another head size")
        has_one_each = shape(q)[2] == shape(keys.new)[2] == shape(values.new)[2]
        need(has_one_each, "the cache may not grow by one position for each query")
        need(node.graph is keys.whole.graph is values.whole.graph, "the Concat is in another graph")
        is_shared = static_size(keys.new, 1) < static_size(q, 1)
        pays = is_shared or (mask is not None and covering_mask(mask) is not None)
        need(pays, "no heads share their keys, and no mask tells the length of a cache in place")
        return cls(node, q, keys, values, mask)


def _need_release(context: Context, release: Release | None, needed: Release) -> None:
    if release is not None and release < needed:
        old, new = (f"{major}.{minor}" for major, minor in (release, needed))
        reason = f"attention copies its cache in onnxruntime {old}; from {new} it need not"
        context.note(reason)
        raise Refusal(reason)


def _fuse(context: Context, layer: _Layer, counts_queries: bool) -> int:
    caches = layer.keys, layer.values
    readers = {node: cache for cache in caches for node in _size_readers(cache.whole, layer.node)}
    count = sum(
        context.rewrite(node, functools.partial(_sizes_from_parts, node, cache))
        for node, cache in readers.items()
    )
    # The kernel's results come later than the Concats' did.
    if any(user.op_type != "Identity" for user in _other_users(layer)):
        context.refuse(layer.node, "another node reads the cache that Attention is to append to")
        return count
    presents: list[Value] = []
    build = functools.partial(_build, layer, counts_queries, presents)
    if not context.rewrite(layer.node, build, rounds=True):
        return count
    for cache, present in zip(caches, presents):
        for value in [*(user.outputs[0] for user in cache.whole.consumers()), cache.whole]:
            if (node := value.producer()) is not None and node.graph is not None:
                context.replace(value, present)
    return count + 1


def _other_users(layer: _Layer) -> Iterator[ir.Node]:
    pending = [layer.keys.whole, layer.values.whole]
    while pending:
        for user in pending.pop().consumers():
            if user is not layer.node:
                yield user
                pending += user.outputs if user.op_type == "Identity" else ()


def _size_readers(value: Value, attention: ir.Node) -> Iterator[ir.Node]:
    """The Shapes of a value and of its views. Exporters cut the mask to the keys' length."""
    for user, index in value.uses():
        if user.op_type == "Shape":
            yield user
        elif user is not attention and index == 0 and Trait.MOVES_DATA in traits(user):
            yield from _size_readers(user.outputs[0], attention)


def _sizes_from_parts(node: ir.Node, cache: _Cache, op: Builder) -> Value:
    batch, _, length, _ = shape(cache.whole)
    total = op.Add(_size(op, cache.past, 2), _size(op, cache.new, 2))
    known = {batch: _size(op, cache.past, 0), length: total}
    sizes = fact(node.outputs[0]).content or ()
    is_known = sizes and all(isinstance(size, int) or size in known for size in sizes)
    need(is_known, "Shape gives a size that is not the cache's batch or length")
    return op.Concat(*([size] if isinstance(size, int) else known[size] for size in sizes), axis=0)


def _size(op: Builder, x: Value, axis: int) -> Value:
    size = shape(x)[axis]
    return op.constant([size]) if isinstance(size, int) else op.Gather(op.Shape(x), [axis])


def _build(layer: _Layer, counts_queries: bool, presents: list[Value], op: Builder) -> Value:
    keys, values = layer.keys, layer.values
    heads, groups = static_size(layer.q, 1), static_size(keys.new, 1)
    q, k, v = (merge_heads(op, each) for each in (layer.q, keys.new, values.new))
    bias, hidden = _bias_and_hidden_rows(op, layer)
    batch, new = _size(op, q, 0), _size(op, q, 1)
    total = op.Add(_size(op, keys.past, 2), new) if bias is None else _size(op, bias, 3)
    need(bias or not counts_queries, "Attention has no mask, and may get a batch of several tokens")
    is_causal = bool(hidden and layer.mask and hides_future(layer.mask, shape(q)[1]))
    length = op.Cast(total, to=ir.DataType.INT32)
    given = [q, k, v, keys.past, values.past, op.Expand(op.Sub(length, 1), batch)]
    given += [op.Squeeze(length, [0]), None, None, None, bias]
    if counts_queries:
        # A sink of the least number takes all the weight of a row of -inf, which then gives zeros,
        # and none of any other. With one, the CPU's kernel for a single token is also faster.
        sink = np.full(heads, np.finfo(dtype(q)).min)
        given += [sink, *[None] * 4, op.Expand(op.Cast(new, to=ir.DataType.INT32), batch)]
    scale = attr(layer.node, "scale") or static_size(layer.q, 3) ** -0.5
    attrs: dict[str, Any] = {"num_heads": heads, "kv_num_heads": groups, "scale": scale}
    attrs["causal"] = int(counts_queries or is_causal)
    y, *presents[:] = op.call(ort.GroupQueryAttention, *given, **attrs)
    if bias is None or not counts_queries:
        return with_heads_apart(op, y, heads, hidden)
    if is_causal:
        return split_heads(op, y, heads)

    def in_full(op: Builder) -> Value:
        whole = (
            op.Concat(cache.past, split_heads(op, merged, groups), axis=2)
            for cache, merged in ((keys, k), (values, v))
        )
        given = q, *(repeat_heads(op, each, heads) for each in whole), None, None, bias
        y = op.call(ort.MultiHeadAttention, *given, num_heads=heads, scale=scale)
        return merge_heads(op, with_heads_apart(op, y, heads, hidden))

    branches = {"then_branch": op.subgraph(lambda op: y), "else_branch": op.subgraph(in_full)}
    return split_heads(op, op.If(_suits_causal_kernel(op, bias, new, total), **branches), heads)


def _suits_causal_kernel(op: Builder, bias: Value, new: Value, total: Value) -> Value:
    """Whether, in this run, the bias hides all later keys and leaves each query an earlier one."""
    least = float(np.finfo(dtype(bias)).min)
    keys = op.Range(0, op.Squeeze(total, [0]), 1)
    rows = op.Unsqueeze(op.Add(op.Range(0, op.Squeeze(new, [0]), 1), op.Sub(total, new)), [1])
    later = op.ReduceMax(op.Where(op.Greater(keys, rows), bias, least), keepdims=0)
    weakest_row = op.ReduceMin(op.ReduceMax(bias, [3]), keepdims=0)
    return op.And(op.Less(later, least / 2), op.Greater(weakest_row, least / 4))


def _bias_and_hidden_rows(op: Builder, layer: _Layer) -> tuple[Value | None, Value | None]:
    """The mask as the kernel takes it, and which queries are to give zeros."""
    mask = layer.mask
    if mask is None:
        return None, None
    if layer.node.domain:
        return mask, hidden_rows(op, mask, attr(layer.node, "zero_masked_rows"))
    is_wide = shape(mask)[-1:] == shape(layer.keys.whole)[2:3]
    need(is_wide or op.opset < 24, "Attention's mask may be shorter than the keys")
    if dtype(mask) == np.bool_:
        mask = op.Where(mask, *(op.constant(each, dtype(layer.q)) for each in (0, -np.inf)))
    need(dtype(mask) == dtype(layer.q), "Attention's mask has another type than its queries")
    if not is_wide or rank(mask) < 4 or shape(mask)[2] != shape(layer.q)[2]:
        new, past = _size(op, layer.q, 2), _size(op, layer.keys.past, 2)
        mask = op.Expand(mask, op.Concat([1, 1], new, op.Add(past, new), axis=0))
    # The standard operator's kernel gives zeros for a row of the least number too.
    return mask, op.LessOrEqual(op.ReduceMax(mask, [3]), np.finfo(dtype(mask)).min)
