"""Running an encoder on groups of rows of similar length, each without its padded columns."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, attr, dtype, inputs, shape
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.skip_padding.encoder import Encoder
from passwright_standard.skip_padding.masks import HIDDEN, bias_of
from passwright_standard.skip_padding.roles import Kind, Role, Roles, axis_of

FLOAT, INT64, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL
# Rows whose lengths differ by less share a run, since reading the weights again costs as much.
_GROUP_WIDTH = 32

Counts = Mapping[Kind, Value]  # each as a list of one size


def without_padding(op: Builder, encoder: Encoder) -> dict[Value, Value]:
    """New values for the encoder's results, and for the shapes that are read from within it."""
    anchor, roles = encoder.anchor
    kinds: tuple[Kind, ...] = ("rows", "tokens")
    counts = {
        kind: op.Gather(op.Shape(anchor), axes) for kind in kinds if (axes := axis_of(roles, kind))
    }
    kept = _kept_positions(op, encoder, counts)
    if "rows" in counts:
        results = _loop(op, encoder, kept, counts)
    else:
        results = _run_group(op, encoder, kept, None)
    found = dict(zip(encoder.exits, results))
    for node in encoder.shape_nodes:
        sizes = _sizes(op, operand(node), encoder.roles[operand(node)], counts)
        found[node.outputs[0]] = op.Concat(*sizes[attr(node, "start") : attr(node, "end")], axis=0)
    return found


def _size(op: Builder, role: Role, counts: Counts) -> Value:
    size = functools.reduce(op.Mul, (counts[each.kind] for each in role if each.kind))
    times = math.prod(each.size for each in role if not each.kind)
    return size if times == 1 else op.Mul(size, [times])


def _sizes(op: Builder, value: Value, roles: Roles, counts: Counts) -> list[Value]:
    return [
        _size(op, role, counts) if role else op.constant([size])
        for role, size in zip(roles, shape(value))
    ]


def _kept_positions(op: Builder, encoder: Encoder, counts: Counts) -> Value:
    """1 for each position that must be computed, and 0 for the others, as [rows, tokens].

    A row is kept whole if a position that counts might see one that does not, as in an empty row.
    """
    sizes = op.Concat(counts.get("rows", [1]), counts["tokens"], axis=0)
    needed = op.Expand(op.Cast(op.Cast(encoder.mask, to=BOOL), to=FLOAT), sizes)
    for reading in encoder.readings:
        needed = op.Max(needed, op.Sign(reading(op, op.Squeeze(counts["tokens"], [0]))))
    is_key = op.Unsqueeze(op.Cast(needed, to=BOOL), [1, 2])
    whole = op.Sub(1.0, op.ReduceMax(needed, [1]))
    for bias in dict.fromkeys(_unexpanded(bias_of(node)) for node in encoder.attentions):
        bias = op.Expand(bias, [1, 1, 1, 1])
        others = op.ReduceMax(op.Where(is_key, -math.inf, bias), [3], keepdims=0)
        hides = op.Less(others, op.Sub(op.ReduceMax(bias, [3], keepdims=0), HIDDEN))
        sees = op.ReduceMax(op.Cast(op.Not(hides), to=FLOAT), [1], keepdims=0)
        whole = op.Max(whole, op.ReduceMax(op.Mul(sees, needed), [1]))
    return op.Max(needed, whole)


def _unexpanded(bias: Value | None) -> Value | None:
    source = bias.producer() if bias else None
    return operand(source) if source and standard_name(source) == "Expand" else bias


def _loop(op: Builder, encoder: Encoder, kept: Value, counts: Counts) -> list[Value]:
    lengths = op.Cast(op.ReduceSum(kept, [1], keepdims=0), to=INT64)
    group_of_row = op.Div(op.Sub(lengths, 1), _GROUP_WIDTH)
    groups = op.Unique(group_of_row)
    # Each result is collected with its rows first.
    orders, sizes, empty = [], [], []
    for value in encoder.exits:
        roles = encoder.roles[value]
        order = sorted(range(len(roles)), key=lambda axis: axis not in axis_of(roles, "rows"))
        listed = _sizes(op, value, roles, counts)
        orders.append(order)
        sizes.append(op.Concat(*(listed[axis] for axis in order), axis=0))
        empty.append(op.ConstantOfShape(sizes[-1], value=np.zeros(1, dtype(value))))

    def body(op: Builder, step: Value, goes_on: Value, *so_far: Value) -> list[Value]:
        rows = _where_true(op, op.Equal(group_of_row, op.Gather(groups, step)))
        results = _run_group(op, encoder, op.ReduceMax(op.Gather(kept, rows), [0]), rows)
        updated = (
            op.ScatterND(total, op.Unsqueeze(rows, [1]), _permuted(op, result, order))
            for total, result, order in zip(so_far, results, orders)
        )
        return [goes_on, *updated]

    carried = [
        ir.val("results", ir.DataType.from_numpy(dtype(value)), [None] * len(order))
        for value, order in zip(encoder.exits, orders)
    ]
    graph = op.subgraph(body, ir.val("group", INT64, []), ir.val("goes_on", BOOL, []), *carried)
    totals = op.Loop(op.Size(groups), True, *empty, body=graph, outputs=len(empty))
    return [
        _permuted(op, op.Reshape(total, size), np.argsort(order).tolist())
        for total, size, order in zip(totals, sizes, orders)
    ]


def _where_true(op: Builder, flags: Value) -> Value:
    return op.Squeeze(op.NonZero(flags), [0])


def _permuted(op: Builder, value: Value, order: list[int]) -> Value:
    return value if order == sorted(order) else op.Transpose(value, perm=order)


def _run_group(op: Builder, encoder: Encoder, kept: Value, rows: Value | None) -> list[Value]:
    """The encoder's results for some rows, computed on the columns in which `kept` is 1."""
    kept = op.Squeeze(kept, [0])
    picks: dict[Kind, Value] = {"tokens": _where_true(op, kept)}
    if rows is not None:
        picks["rows"] = rows
    counts = {kind: op.Shape(each) for kind, each in picks.items()}

    @functools.cache
    def selected(value: Value, roles: Roles) -> Value:
        for axis, (role, size) in enumerate(zip(roles, shape(value))):
            for kind, full in role:
                assert kind is not None
                own = op.Gather(op.Shape(value), [axis])  # which is 1 where it is broadcast
                indices = picks[kind] if size == full else op.Mod(picks[kind], own)
                value = op.Gather(value, indices, axis=axis)
        return value

    copies: dict[Value | None, Value] = {}
    for node in encoder.nodes:
        given = [
            copies.get(value) or (selected(value, roles) if value and any(roles) else value)
            for value, roles in zip(inputs(node), encoder.operands[node])
        ]
        copies.update(zip(node.outputs, _copy(op, encoder, node, given, counts)))
    # A position that was left out gets the result of a neighbour.
    places = op.Sub(op.CumSum(op.Cast(kept, to=INT64), np.int64(0)), 1)
    results = []
    for value in encoder.exits:
        result = copies[value]
        for axis in axis_of(encoder.roles[value], "tokens"):
            result = op.Gather(result, places, axis=axis)
        results.append(result)
    return results


def _copy(op: Builder, encoder: Encoder, node: ir.Node, given: list[Any], counts: Counts) -> Any:
    result, name = node.outputs[0], standard_name(node)
    if name in ("Reshape", "Squeeze", "Expand"):
        source, roles = encoder.operands[node][0], encoder.roles[result]
        sizes: list[Any] = _sizes(op, result, roles, counts)
        if name == "Expand":
            return [op.Expand(given[0], op.Concat(*sizes, axis=0))]
        # Later fusions look for constant targets.
        copied = [axis for axis, role in enumerate(roles) if role and source[axis:][:1] == (role,)]
        others = [axis for axis, role in enumerate(roles) if role and axis not in copied]
        for axis in copied + others[:1]:
            sizes[axis] = op.constant([0 if axis in copied else -1])
        built = (op.Reshape(given[0], op.Concat(*sizes, axis=0)),)
    else:
        built = op.remake(node, *given, outputs=len(node.outputs))
    if heir := built[0].producer():
        heir.name, heir.doc_string = node.name, node.doc_string
        heir.metadata_props.update(node.metadata_props)
    return built
