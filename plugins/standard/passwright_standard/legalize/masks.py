"""Where in masks and guards, without a product of 0 and a number that may not be finite."""

import math

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, assume, const, dtype, fact, need, rank, rule, shape
from passwright_standard.legalize.operands import largest_float

FINITE_SCORES = "attention scores are finite before masking"


def _bounds(x: Value) -> tuple[float, float] | None:
    """The least and greatest element, if they are known and no element is NaN."""
    if (known := const(x)) and known.size:
        low, high = float(known.numpy().min()), float(known.numpy().max())
        return None if math.isnan(low) else (low, high)
    return fact(x).span


def _is_finite(x: Value) -> bool:
    bounds = _bounds(x)
    return bounds is not None and all(map(math.isfinite, bounds))


def _is_scores(x: Value) -> bool:
    """Whether a value is a product of matrices, perhaps scaled."""
    node = x.producer()
    if node is not None and node.op_type in ("Mul", "Div"):
        a, b = node.inputs
        return any(s and f and _is_finite(f) and _is_scores(s) for s, f in ((a, b), (b, a)))
    return node is not None and node.op_type in ("MatMul", "Einsum", "Gemm")


def guarded_softmax(op: Builder, scores: Value, mask: Value | None) -> Value:
    """`Softmax(scores + mask)` on the last axis, with zeros in each row that is all -inf."""
    assume(FINITE_SCORES)
    if mask is None or _is_finite(mask):
        return op.Softmax(scores if mask is None else op.Add(scores, mask), axis=-1)
    floored, is_open = _opened(op, mask)
    return op.Mul(op.Softmax(op.Add(scores, floored), axis=-1), is_open)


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
    if _is_scores(logits):
        return guarded_softmax(op, logits, None)
    source = logits.producer()
    if source is not None and source.op_type == "Add":
        for scores, mask in (source.inputs, source.inputs[::-1]):
            if scores and mask and _is_scores(scores):
                return guarded_softmax(op, scores, mask)
    assume(FINITE_SCORES)
    floored, is_open = _opened(op, logits)
    return op.Mul(op.Softmax(floored, axis=-1), is_open)


def _feeds_softmax(x: Value) -> bool:
    """Whether only Softmax reads a value, perhaps after further masks."""
    users = x.consumers()
    return (
        bool(users)
        and all(
            user.op_type == "Softmax"
            or (user.op_type in ("Add", "Where", "Cast") and _feeds_softmax(user.outputs[0]))
            for user in users
        )
        and not x.is_graph_output()
    )


@rule("y = Where(condition, a, b)")
def where_by_arithmetic(op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
    """Where(c, a, b) → a * c + b * (1 - c), or with Min and Max if a side may be infinite"""
    if dtype(y) == np.bool_:
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    need(dtype(y).kind in "if" or dtype(y).name == "bfloat16", "Where's type has no arithmetic")
    chosen = op.Cast(condition, to=dtype(y))
    if dtype(y).kind == "i" or (_is_finite(a) and _is_finite(b)):
        return op.Add(op.Mul(chosen, a), op.Mul(op.Sub(1, chosen), b))
    if not (_bounds(a) and _bounds(b)):
        is_mask = (_bounds(a) or _bounds(b)) and _feeds_softmax(y)
        need(is_mask, "the side that Where does not choose may hold a NaN")
        assume(FINITE_SCORES)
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


DECOMPOSITIONS = [softmax_guard, where_by_arithmetic, where_by_indexing]
