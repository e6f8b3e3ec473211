"""Chains of Reshape, Flatten, Squeeze and Unsqueeze."""

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, at_least, fact, need, rule, shape
from passwright_standard._common.views import BINARY, UNARY, VIEW, viewed


class _Fusion(RulePass, stage="simplify", kind="fuse", improves="compute"):
    pass


class FuseConsecutiveReshapes(_Fusion, name="fuse_consecutive_reshapes"):
    """Merge Reshape, Flatten, Squeeze, Unsqueeze, and Transposes that move only axes of size 1."""

    @rule(f"y = {VIEW}({VIEW}(x, *_, **_), *_, **_)", shared=True)
    def merge(self, op: Builder, x: Value, y: Value) -> Value:
        return viewed(op, x, shape(y))

    @rule(f"Reshape({VIEW}(x, *_, **_), target, allowzero=literal)", shared=True)
    def overridden(self, op: Builder, x: Value, target: Value, literal: int) -> Value:
        sizes = fact(target).content or (0,)
        need(literal or all(n == -1 or at_least(n, 1) for n in sizes), "a 0 may copy a size")
        return op.Reshape(x, target, allowzero=literal or None)

    @rule(
        f"y = {VIEW}(Transpose(x, perm=perm), *_, **_)"
        f" | Transpose(t := {VIEW}(x, *_, **_), perm=perm)"
    )
    def idle_transpose(
        self, op: Builder, x: Value, y: Value, t: Value | None, perm: list[int]
    ) -> Value:
        moved = [axis for axis in perm if shape(t or x)[axis] != 1]
        need(moved == sorted(moved), "the Transpose moves data")
        return viewed(op, x, shape(y))

    @rule(f"y = {VIEW}(node := {UNARY}({VIEW}(x, *_, **_), *rest, **_), *_, **_)")
    def across_unary(
        self, op: Builder, x: Value, y: Value, node: ir.Node, rest: list[Value | None]
    ) -> Value:
        return viewed(op, op.remake(node, x, *rest), shape(y))

    @rule(f"y = {VIEW}(node := {BINARY}(t := {VIEW}(x, *_, **_), c), *_, **_)")
    def across_scalar(
        self, op: Builder, x: Value, y: Value, t: Value, node: ir.Node, c: Const
    ) -> Value:
        need(c.size == 1, "the other operand is not one number")
        operands = (x, c.numpy().reshape(()))[:: 1 if node.inputs[0] is t else -1]
        return viewed(op, op.remake(node, *operands), shape(y))


class FuseConsecutiveSqueezes(_Fusion, name="fuse_consecutive_squeezes"):
    """Merge two Squeezes, even where no shape is known."""

    @rule("Squeeze(Squeeze(x, first), second)", shared=True)
    def merge(self, op: Builder, x: Value, first: list[int], second: list[int]) -> Value:
        need(first and second and min(*first, *second) >= 0, "an axis counts from the back")
        return op.Squeeze(x, _combined(first, second))

    @rule("Squeeze(Unsqueeze(x, axes), axes) | Unsqueeze(Squeeze(x, axes), axes)", shared=True)
    def cancel(self, op: Builder, x: Value, axes: list[int]) -> Value:
        need(axes, "the axes are empty")
        return x


class FuseConsecutiveUnsqueezes(_Fusion, name="fuse_consecutive_unsqueezes"):
    """Merge two Unsqueezes, even where no shape is known."""

    @rule("Unsqueeze(Unsqueeze(x, first), second)", shared=True)
    def merge(self, op: Builder, x: Value, first: list[int], second: list[int]) -> Value:
        need(first and second and min(*first, *second) >= 0, "an axis counts from the back")
        return op.Unsqueeze(x, _combined(second, first))


def _combined(outer: list[int], inner: list[int]) -> list[int]:
    """`outer` with `inner`, which counts only the axes that `outer` leaves."""
    need(max(*outer, *inner) < 64, "an axis is out of range")
    others = [axis for axis in range(128) if axis not in outer]
    return sorted([*outer, *(others[axis] for axis in inner)])


class FuseConsecutiveReduceUnsqueeze(_Fusion, name="fuse_consecutive_reduce_unsqueeze"):
    """Keep the reduced axes instead of putting them back."""

    @rule(
        """
        reduce = (ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceProd | ReduceL1 | ReduceL2
            | ReduceLogSum | ReduceLogSumExp | ReduceSumSquare)(x, axes, keepdims=0, **_)
        y = (Unsqueeze | Reshape)(reduce, _, **_)
        """
    )
    def keepdims(
        self, op: Builder, reduce: ir.Node, x: Value, axes: Value | None, y: Value
    ) -> Value:
        kept: Value = op.remake(reduce, x, axes, keepdims=1)
        need(shape(kept) == shape(y), "other axes are put back")
        return kept
