"""Global pools and compound reductions, as plain reductions."""

import math
from typing import Any

from passwright import Builder, Value, axis, need, rank, rule, static_size
from passwright_standard.legalize.operands import in_float32, integers, largest_float, need_floats


@rule("GlobalAveragePool(x)")
def global_average_pool(op: Builder, x: Value) -> Value:
    """GlobalAveragePool(x) → ReduceMean(x) over the spatial axes"""
    return op.ReduceMean(x, list(range(2, rank(x)))) if rank(x) > 2 else x


@rule("GlobalMaxPool(x)")
def global_max_pool(op: Builder, x: Value) -> Value:
    """GlobalMaxPool(x) → ReduceMax(x) over the spatial axes"""
    return op.ReduceMax(x, list(range(2, rank(x)))) if rank(x) > 2 else x


@rule("ReduceL1(x, axes, **attrs)")
def reduce_l1(op: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """ReduceL1(x) → ReduceSum(Abs(x))"""
    return op.ReduceSum(op.Abs(x), axes, **attrs)


@rule("ReduceL2(x, axes, **attrs)")
def reduce_l2(op: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """ReduceL2(x) → Sqrt(ReduceSum(x * x))"""
    need_floats(x, "ReduceL2")
    return in_float32(op, x, lambda wide: op.Sqrt(op.ReduceSum(op.Mul(wide, wide), axes, **attrs)))


@rule("ReduceSumSquare(x, axes, **attrs)")
def reduce_sum_square(op: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """ReduceSumSquare(x) → ReduceSum(x * x)"""
    return op.ReduceSum(op.Mul(x, x), axes, **attrs)


@rule("ReduceLogSum(x, axes, **attrs)")
def reduce_log_sum(op: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """ReduceLogSum(x) → Log(ReduceSum(x))"""
    return in_float32(op, x, lambda wide: op.Log(op.ReduceSum(wide, axes, **attrs)))


@rule("ReduceLogSumExp(x, axes, keepdims=keep)")
def reduce_log_sum_exp(op: Builder, x: Value, axes: Value | None, keep: int) -> Value:
    """ReduceLogSumExp(x) → Log(ReduceSum(Exp(x - m))) + m, where m = ReduceMax(x)"""
    largest = largest_float(x)
    # An infinite maximum would make a NaN of the difference.
    peak = op.Clip(op.ReduceMax(x, axes), -largest, largest)
    total = op.ReduceSum(op.Exp(op.Sub(x, peak)), axes, keepdims=keep)
    return op.Add(op.Log(total), peak if keep else op.ReduceMax(peak, axes, keepdims=0))


@rule("ReduceMin(x, axes, **attrs)")
def reduce_min(op: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """ReduceMin(x) → -ReduceMax(-x), for floats"""
    need_floats(x, "ReduceMin")
    return op.Neg(op.ReduceMax(op.Neg(x), axes, **attrs))


@rule("ReduceMean(x, axes, keepdims=keep, noop_with_empty_axes=is_noop)")
def reduce_mean(op: Builder, x: Value, axes: Value | None, keep: int, is_noop: int | None) -> Value:
    """ReduceMean(x) → ReduceSum(x) / n"""
    need_floats(x, "ReduceMean")
    listed = [] if axes is None else integers(axes, "ReduceMean's axes").tolist()
    if is_noop and not listed:
        return x
    need(len({each % rank(x) for each in listed}) == len(listed), "ReduceMean repeats an axis")
    count = math.prod(static_size(x, each) for each in listed or range(rank(x)))
    return in_float32(op, x, lambda wide: op.Div(op.ReduceSum(wide, axes, keepdims=keep), count))


@rule("CumSum(x, along, exclusive=is_exclusive, reverse=is_reverse)", rounds=True)
def running_sum(op: Builder, x: Value, along: int, is_exclusive: int, is_reverse: int) -> Value:
    """CumSum(x) → x plus itself shifted by 1, that plus itself shifted by 2, and so on"""
    along, size = axis(x, along), static_size(x, along)

    def shifted(x: Value, steps: int) -> Value:
        kept = op.Slice(x, *([[steps], [size]] if is_reverse else [[0], [size - steps]]), [along])
        pads = [0] * 2 * rank(x)
        pads[along + rank(x) * bool(is_reverse)] = steps
        return op.Pad(kept, pads)

    def compute(x: Value) -> Value:
        for power in range((size - 1).bit_length()):
            x = op.Add(x, shifted(x, 2**power))
        return shifted(x, 1) if is_exclusive else x

    return in_float32(op, x, compute)


DECOMPOSITIONS = [
    global_average_pool,
    global_max_pool,
    reduce_l1,
    reduce_l2,
    reduce_sum_square,
    reduce_log_sum,
    reduce_log_sum_exp,
    reduce_min,
    reduce_mean,
    running_sum,
]
