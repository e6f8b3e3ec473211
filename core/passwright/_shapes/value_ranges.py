"""Bounds on the elements of a tensor: enough to see that a mask is all true, or an index valid."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from passwright._ir.traits import Trait, operators_with
from passwright._shapes import dims
from passwright._shapes.facts import Span
from passwright._shapes.rule_context import RuleContext

_MOVING = frozenset(operators_with(Trait.MOVES_DATA)) - {"Concat"}
_EXACT_IN_ANY_FLOAT = 256  # whole numbers up to here survive even bfloat16


def range_of(context: RuleContext, dtype: ir.DataType | None) -> Span | None:
    op = context.form.op
    spans = [None if fact is None else fact.span for fact in context.facts]
    if op in _MOVING:
        return spans[0]
    if dtype is None:
        return None
    span = _computed(context, op, spans, dtype)
    if dtype == ir.DataType.BOOL:
        return span or (0, 1)
    if span is None or op in ("Where", "Concat", "ConstantOfShape"):
        return span
    if dtype.is_integer() and dtype.bitwidth >= 8:
        limits = np.iinfo(dtype.numpy())
        return span if limits.min <= span[0] and span[1] <= limits.max else None
    # Floats round, so only small whole bounds are carried through arithmetic.
    exact = all(abs(end) <= _EXACT_IN_ANY_FLOAT and end == int(end) for end in span)
    return span if exact and dtype.is_floating_point() and dtype.bitwidth >= 16 else None


def _computed(
    context: RuleContext, op: str, spans: list[Span | None], dtype: ir.DataType
) -> Span | None:
    if op == "ConstantOfShape":
        fill = 0 if context.attr("value") is None else context.attr("value").numpy().item()
        return None if isinstance(fill, complex) or math.isnan(fill) else (fill, fill)
    if op == "Range":
        start, limit, step = (context.fact(index).content for index in range(3))
        if not (start and limit and step and dims.at_least(step[0], 1)):
            return None
        low = dims.bounds(start[0])[0]
        return low, max(low, dims.bounds(limit[0])[1] - 1)
    if op == "Mod" and dtype.is_integer() and not context.attr("fmod"):
        divisors = context.fact(1).content  # the remainder has their sign
        is_positive = divisors and all(dims.at_least(each, 0) for each in divisors)
        return (0, np.iinfo(dtype.numpy()).max) if is_positive else None
    if op == "Where":
        spans = spans[1:2] if spans[0] == (1, 1) else spans[2:] if spans[0] == (0, 0) else spans[1:]
    known = [span for span in spans if span is not None]
    if not known or len(known) < len(spans):
        return None
    lows, highs = zip(*known)
    match op, known:
        case (("Where" | "Concat"), _):
            return min(lows), max(highs)
        case (("Min" | "And"), _):
            return min(lows), min(highs)
        case (("Max" | "Or"), _):
            return max(lows), max(highs)
        case "Cast", [(a, b)] if dtype == ir.DataType.BOOL:
            return (0, 0) if a == b == 0 else (1, 1) if a > 0 or b < 0 else None
        case "Cast", [(a, b)] if math.isfinite(a) and math.isfinite(b):
            return (int(a), int(b)) if dtype.is_integer() else (a, b)
        case "Not", [(a, b)]:
            return 1 - b, 1 - a
        case "Neg", [(a, b)]:
            return -b, -a
        case "Add", [(a, b), (c, d)]:
            return a + c, b + d
        case "Sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "Mul", [(a, b), (c, d)] if all(map(math.isfinite, (a, b, c, d))):
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "Equal", [(a, b), (c, d)]:
            return int(a == b == c == d), int(a <= d and c <= b)
        case ("Less", [(a, b), (c, d)]) | ("Greater", [(c, d), (a, b)]):
            return int(b < c), int(a < d)
        case ("LessOrEqual", [(a, b), (c, d)]) | ("GreaterOrEqual", [(c, d), (a, b)]):
            return int(b <= c), int(a <= d)
    return None
