"""Recurrent layers, in the forms that exporters write most and so most runtimes get right."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, attr, dtype, inputs, need, rule, static_size
from passwright_standard._common.sizes import size_of

_LAYER = "node = (LSTM | GRU | RNN)(*_, **_)"
_LENGTHS, _STATE = 4, 5  # places among the inputs


def _operands(node: ir.Node) -> list[Value | None]:
    """The inputs up to the last initial state at least, with None for those left out."""
    need(not attr(node, "layout"), f"{node.op_type} has the batch first")
    given = list(inputs(node))
    return given + [None] * (_STATE + _state_count(node) - len(given))


def _state_count(node: ir.Node) -> int:
    return 2 if node.op_type == "LSTM" else 1


def _backwards(op: Builder, x: Value) -> Value:
    # MNN crashes if a Slice with a negative step feeds a recurrent layer.
    length = op.Squeeze(size_of(op, x, 0), [0])
    return op.Gather(x, op.Range(op.Sub(length, 1), -1, -1))


@rule(_LAYER)
def reverse_layer(op: Builder, node: ir.Node) -> list[Value]:
    """a recurrent layer in reverse → the forward one, between two reversals of time"""
    need(attr(node, "direction") == "reverse", f"{node.op_type} does not run in reverse")
    x, *others = operands = _operands(node)
    need(operands[_LENGTHS] is None, f"{node.op_type}'s sequences have lengths of their own")
    assert x is not None
    y, *states = op.remake(
        node, _backwards(op, x), *others, direction="forward", outputs=1 + _state_count(node)
    )
    return [_backwards(op, y), *states]


@rule(_LAYER)
def stated_states(op: Builder, node: ir.Node) -> list[Value]:
    """a recurrent layer → the same, with zeros for missing initial states, and every result"""
    x, _, recurrent, *_ = operands = _operands(node)
    assert x is not None and recurrent is not None
    states = range(_STATE, _STATE + _state_count(node))
    has_states = all(operands[index] is not None for index in states)
    has_results = sum(bool(value.name) for value in node.outputs) > len(states)
    need(not (has_states and has_results), f"{node.op_type} has all its states and results")
    for index in states:
        if operands[index] is None:
            ways, width = static_size(recurrent, 0), static_size(recurrent, 2)
            sizes = op.Concat([ways], size_of(op, x, 1), [width], axis=0)
            operands[index] = op.ConstantOfShape(sizes, value=np.zeros(1, dtype(x)))
    return list(op.remake(node, *operands, outputs=1 + _state_count(node)))


DECOMPOSITIONS = [reverse_layer, stated_states]
