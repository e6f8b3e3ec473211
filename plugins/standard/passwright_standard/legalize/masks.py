"""Where in masks and guards, without a product of 0 and a number that may not be finite."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, assume, bounds, const, dtype, need, rank, rule, shape
from passwright_standard.legalize.operands import is_finite, largest_float

FINITE_SCORES = "attention scores are finite before masking"
_MAX_MASKS = 8  # the nodes between a product of queries and keys and its Softmax


def _is_product(x: Value, depth: int = _MAX_MASKS) -> bool:
    """Whether a value is a product of two computed matrices, perhaps scaled."""
    node = x.producer()
    if node is None or node.domain or len(node.inputs) != 2 or not depth:
        return False
    a, b = filter(None, node.inputs)
    if node.op_type in ("Mul", "Div"):
        scores, factor = (b, a) if node.op_type == "Mul" and is_finite(a) else (a, b)
        return is_finite(factor) and _is_product(scores, depth - 1)
    return node.op_type in ("MatMul", "Einsum") and not (const(a) or const(b))


def _is_scores(x: Value) -> bool:
    """Whether a value is such a product, perhaps with masks that are known to hold no NaN."""
    for _ in range(_MAX_MASKS):
        node = x.producer()
        if node is None or node.op_type not in ("Add", "Where", "Cast", "Reshape"):
            return _is_product(x)
        data = node.inputs[:1] if node.op_type == "Reshape" else node.inputs[-2:]
        unknown = [each for each in data if each is not None and not bounds(each)]
        if len(unknown) != 1:
            return False
        [x] = unknown
    return False


def _opened(op: Builder, mask: Value) -> tuple[Value, Value]:
    """The mask with finite numbers in the rows that are all -inf, and 0 for those rows, else 1."""
    peak = op.ReduceMax(mask, [-1]) if rank(mask) else mask
    lowest = -largest_float(mask)
    is_open = op.Exp(op.Sub(peak, op.Max(peak, lowest)))
    floor = op.Div(-1, op.Sub(1, is_open))  # -inf in an open row, and -1 in any other
    return op.Max(mask, floor), is_open


@rule("weights = Softmax(logits, axis=along); Where(IsNaN(weights), 0, weights)", shared=True)
def softmax_guard(op: Builder, logits: Value, along: int) -> Value:
    """Where(IsNaN(Softmax(x)), 0, Softmax(x)) → Softmax(x, made finite) * (0 for masked rows)"""
    need(along in (-1, rank(logits) - 1), "Softmax does not work on the last axis")
    assume(FINITE_SCORES)
    if _is_product(logits):
        return op.Softmax(logits, axis=-1)
    source = logits.producer()
    terms = source.inputs if source and source.op_type == "Add" else ()
    for scores, mask in itertools.permutations(terms, 2):
        if scores and mask and _is_product(scores) and (bounds(mask) or mask.is_graph_input()):
            if is_finite(mask):
                return op.Softmax(logits, axis=-1)
            floored, is_open = _opened(op, mask)
            return op.Mul(op.Softmax(op.Add(scores, floored), axis=-1), is_open)
    need(_is_scores(logits), "Softmax's input is not known to be attention scores, and may be NaN")
    floored, is_open = _opened(op, logits)
    return op.Mul(op.Softmax(floored, axis=-1), is_open)


def _feeds_softmax(x: Value) -> bool:
    """Whether only a Softmax reads a value, perhaps after further masks."""
    for _ in range(_MAX_MASKS):
        users = x.consumers()
        if len(users) != 1 or x.is_graph_output():
            return False
        if users[0].op_type not in ("Add", "Where", "Cast", "Reshape"):
            return users[0].op_type == "Softmax"
        x = users[0].outputs[0]
    return False


@rule("y = Where(condition, a, b)")
def where_by_arithmetic(op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
    """Where(c, a, b) → a * c + b * (1 - c), or with Min and Max if a side may be infinite"""
    if dtype(y) == np.bool_:
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    need(dtype(y).kind in "if" or dtype(y).name == "bfloat16", "Where's type has no arithmetic")
    if dtype(y).kind == "i" or (is_finite(a) and is_finite(b)):
        chosen = op.Cast(condition, to=dtype(y))
        return op.Add(op.Mul(chosen, a), op.Mul(op.Sub(1, chosen), b))
    need(bounds(a) and bounds(b), "the side that Where does not choose may hold a NaN")
    return _by_extremes(op, condition, a, b)


@rule("y = Where(condition, a, b)")
def attention_mask(op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
    """Where(c, attention scores, fill) → Min and Max, which a NaN in the scores would pass"""
    need(_is_scores(y) and _feeds_softmax(y), "the side that Where does not choose may hold a NaN")
    assume(FINITE_SCORES)
    return _by_extremes(op, condition, a, b)


def _by_extremes(op: Builder, condition: Value, a: Value, b: Value) -> Value:
    chosen = op.Cast(condition, to=dtype(a))
    ceiling = op.Mul(op.Sub(chosen, 0.5), math.inf)  # inf where `a` is chosen, else -inf
    return op.Max(op.Min(a, ceiling), op.Min(b, op.Neg(ceiling)))


@rule("y = Where(condition, a, b)")
def where_by_indexing(op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
    """Where(c, a, b) → GatherElements(Concat(b, a), c), which is exact even beside a NaN"""
    operands = [op.Cast(condition, to=ir.DataType.INT64), b, a]
    whole = next((each for each in operands if shape(each) == shape(y)), None)
    if all(isinstance(size, int) for size in shape(y)):
        sizes = op.constant(shape(y))
    elif whole is not None:
        sizes = op.Shape(whole)
    else:
        sizes = op.Shape(op.Expand(op.Expand(a, op.Shape(b)), op.Shape(condition)))
    picks, *sides = (
        op.Unsqueeze(each if shape(each) == shape(y) else op.Expand(each, sizes), [0])
        for each in operands
    )
    return op.Squeeze(op.GatherElements(op.Concat(*sides, axis=0), picks, axis=0), [0])


# The exact forms come first, and those that assume finite scores serve a device that lacks them.
DECOMPOSITIONS = [where_by_arithmetic, where_by_indexing, softmax_guard, attention_mask]
