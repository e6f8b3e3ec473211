"""Pad, absorbed by the window operator that reads it."""

import math

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, at_least, need, rank, rule, shape


class FusePadIntoConv(
    RulePass, name="fuse_pad_into_conv", stage="simplify", kind="fuse", improves="both"
):
    """Let a convolution do the padding with zeros that precedes it."""

    @rule(
        """
        padded = Pad(x, pads, fill, axes)
        conv = (Conv | ConvInteger)(padded, w, *rest, pads=own, auto_pad=auto, **_)
        """
    )
    def zeros(
        self,
        op: Builder,
        conv: ir.Node,
        x: Value,
        w: Value,
        rest: list[Value | None],
        pads: list[int],
        fill: Const | None,
        axes: list[int] | None,
        own: list[int] | None,
        auto: str,
    ) -> Value:
        need(fill is None or fill.is_all(0), "it does not pad with zeros")
        need(conv.op_type == "Conv" or not rest or rest[0] is None, "the input has a zero point")
        total = _total_pads(x, pads, axes, own, auto)
        return op.remake(conv, x, w, *rest, pads=total, auto_pad=None)


class FusePadIntoPool(
    RulePass, name="fuse_pad_into_pool", stage="simplify", kind="fuse", improves="both"
):
    """Let a pool do the padding that precedes it."""

    @rule(
        """
        pool = (AveragePool | MaxPool)(
            Pad(x, pads, fill, axes), kernel_shape=kernel, strides=_, pads=own, auto_pad=auto,
            count_include_pad=counts,
        )
        """
    )
    def neutral(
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
        counts: int | None,
    ) -> Value:
        total = _total_pads(x, pads, axes, own, auto)
        need(
            all(pad < size for pad, size in zip(total, kernel * 2)), "a window would be all padding"
        )
        need(all(at_least(size, 1) for size in shape(x)[1:]), "the input may be empty")
        if pool.op_type == "AveragePool":
            sizes = zip(shape(x)[2:], total, total[len(kernel) :], kernel)
            fits = all(at_least(size + before + after, k) for size, before, after, k in sizes)
            need(fits, "the window may not fit, which changes the divisor")
            need(not fill, "it does not pad with zeros")
            need(counts or not any(own or ()), "only some of the padding counts")
            return op.remake(pool, x, pads=total, auto_pad=None, count_include_pad=1)
        source = x.producer()
        is_rectified = source is not None and (source.domain, source.op_type) == ("", "Relu")
        need(
            fill == -math.inf or (is_rectified and (fill or 0) <= 0),
            "the padding may be the maximum",
        )
        need(len(pool.outputs) == 1, "the indices would change")
        return op.remake(pool, x, pads=total, auto_pad=None)


def _total_pads(
    x: Value, pads: list[int], axes: list[int] | None, own: list[int] | None, auto_pad: str
) -> list[int]:
    """A Pad's padding and a window's own, as the window's attribute."""
    need(auto_pad in ("NOTSET", "VALID"), "the operator chooses its own padding")
    count = len(pads) // 2 if axes is None else rank(x)
    before, after = [0] * count, [0] * count
    for index, axis in enumerate(range(count) if axes is None else axes):
        before[axis], after[axis] = pads[index], pads[len(pads) // 2 + index]
    need(min(pads, default=0) >= 0, "it crops")
    need(not any(before[:2] + after[:2]), "it pads the batch or the channels")
    spatial = before[2:] + after[2:]
    return [a + b for a, b in zip(spatial, own or [0] * len(spatial))]
