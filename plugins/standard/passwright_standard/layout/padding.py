"""Pad, absorbed by the window operator that reads it."""

import math

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, at_least, axis, need, rank, rule, shape


class FusePadIntoConv(
    RulePass, name="fuse_pad_into_conv", stage="simplify", kind="fuse", improves="both"
):
    """Let a convolution do the padding with zeros that precedes it."""

    @rule(
        """
        padded = Pad(x, pads, fill, axes)
        conv = (Conv | ConvInteger)(padded, w, *rest, pads=own, auto_pad=auto, **_)
        """,
        shared=["padded"],
    )
    def zeros(
        self,
        op: Builder,
        conv: ir.Node,
        padded: Value,
        x: Value,
        w: Value,
        rest: list[Value | None],
        pads: list[int],
        fill: Const | None,
        axes: list[int] | None,
        own: list[int] | None,
        auto: str,
    ) -> Value:
        """Conv(Pad(x, zeros)) → Conv(x, pads)"""
        need(fill is None or fill.is_all(0), "Pad's value is not 0")
        need(
            conv.op_type == "Conv" or not rest or rest[0] is None,
            "ConvInteger's input has a zero point",
        )
        _need_only_windows(padded)
        total = _total_pads(x, pads, axes, own, auto)
        return op.remake(conv, x, w, *rest, pads=total, auto_pad=None)


class FusePadIntoPool(
    RulePass, name="fuse_pad_into_pool", stage="simplify", kind="fuse", improves="both"
):
    """Let a pool do the padding that precedes it. An AveragePool needs a runtime's target."""

    @rule(
        """
        pool = AveragePool(Pad(x, pads, fill, axes), kernel_shape=kernel, strides=_, pads=own,
                           auto_pad=auto, count_include_pad=counts)
        """
    )
    def counted(
        self,
        op: Builder,
        pool: ir.Node,
        x: Value,
        pads: list[int],
        fill: float | None,
        axes: list[int] | None,
        kernel: list[int],
        own: list[int] | None,
        auto: str,
        counts: int,
    ) -> Value:
        """AveragePool(Pad(x, zeros)) → AveragePool(x, pads, count_include_pad=1)"""
        need(not fill, "Pad's value is not 0")
        need(counts or not any(own or ()), "AveragePool has padding that it does not count")
        total = _pool_pads(x, kernel, _total_pads(x, pads, axes, own, auto))
        return op.remake(pool, x, pads=total, auto_pad=None, count_include_pad=1)

    @rule(
        """
        padded = Pad(x, pads, fill, axes)
        pool = MaxPool(padded, kernel_shape=kernel, strides=_, pads=own, auto_pad=auto)
        """,
        shared=["padded"],
    )
    def neutral(
        self,
        op: Builder,
        pool: ir.Node,
        padded: Value,
        x: Value,
        pads: list[int],
        fill: float | None,
        axes: list[int] | None,
        kernel: list[int],
        own: list[int] | None,
        auto: str,
    ) -> Value:
        """MaxPool(Pad(x, a value that is never the maximum)) → MaxPool(x, pads)"""
        _need_only_windows(padded)
        total = _pool_pads(x, kernel, _total_pads(x, pads, axes, own, auto))
        source = x.producer()
        is_rectified = source is not None and (source.domain, source.op_type) == ("", "Relu")
        need(
            fill == -math.inf or (is_rectified and (fill or 0) <= 0),
            "the padding may be the maximum",
        )
        need(len(pool.outputs) == 1, "MaxPool's indices would change")
        return op.remake(pool, x, pads=total, auto_pad=None)


def _pool_pads(x: Value, kernel: list[int], pads: list[int]) -> list[int]:
    need(all(pad < size for pad, size in zip(pads, kernel * 2)), "a window would be all padding")
    need(all(at_least(size, 1) for size in shape(x)[1:]), "Pad's input may be empty")
    return pads


def _need_only_windows(padded: Value) -> None:
    """A shared Pad goes only if each of its users does its own padding."""
    need(not padded.is_graph_output(), "Pad's result is an output")
    for user, index in padded.uses():
        can_pad = index == 0 and user.op_type in ("Conv", "ConvInteger", "MaxPool")
        need(can_pad, f"Pad's result is also read by {user.op_type}")


def _total_pads(
    x: Value, pads: list[int], axes: list[int] | None, own: list[int] | None, auto_pad: str
) -> list[int]:
    """A Pad's padding and a window's own, as the window's attribute."""
    need(auto_pad in ("NOTSET", "VALID"), f"Pad's user has auto_pad={auto_pad}")
    count = len(pads) // 2 if axes is None else rank(x)
    before, after = [0] * count, [0] * count
    padded = range(count) if axes is None else [axis(x, each) for each in axes]
    need(len(pads) == 2 * len(padded), "Pad has not two amounts for each axis")
    for index, first, last in zip(padded, pads, pads[len(padded) :]):
        before[index], after[index] = first, last
    need(min(pads, default=0) >= 0, "Pad crops")
    need(not any(before[:2] + after[:2]), "Pad widens the batch or the channels")
    spatial = before[2:] + after[2:]
    return [a + b for a, b in zip(spatial, own or [0] * len(spatial))]
