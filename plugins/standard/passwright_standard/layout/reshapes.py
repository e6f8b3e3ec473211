"""Chains of Reshape, Flatten, Squeeze and Unsqueeze."""

import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    RulePass,
    Trait,
    Value,
    at_least,
    axis,
    fact,
    need,
    rule,
    shape,
)
from passwright_standard._common.patterns import any_with
from passwright_standard._common.views import BINARY, UNARY, VIEW, viewed

_MAX_RANK = 64


class _Fusion(RulePass, stage="simplify", kind="fuse", improves="compute"):
    pass


class FuseConsecutiveReshapes(_Fusion, name="fuse_consecutive_reshapes"):
    """Merge Reshape, Flatten, Squeeze, Unsqueeze, and Transposes that move only axes of size 1."""

    @rule(f"y = {VIEW}({VIEW}(x, *_, **_), *_, **_)", shared=True)
    def merge(self, op: Builder, x: Value, y: Value) -> Value:
        """Reshape(Reshape(x)) → one view of x, and the like for Flatten, Squeeze and Unsqueeze"""
        return viewed(op, x, shape(y))

    @rule(f"Reshape({VIEW}(x, *_, **_), target, allowzero=literal)", shared=True)
    def overridden(self, op: Builder, x: Value, target: Value, literal: int) -> Value:
        """Reshape(Reshape(x), target) → Reshape(x, target)"""
        sizes = fact(target).content or (0,)
        need(
            literal or all(n == -1 or at_least(n, 1) for n in sizes),
            "a 0 in Reshape's target may copy a size",
        )
        return op.Reshape(x, target, allowzero=literal or None)

    @rule(
        f"y = {VIEW}(Transpose(x, perm=perm), *_, **_)"
        f" | Transpose(t := {VIEW}(x, *_, **_), perm=perm)"
    )
    def idle_transpose(
        self, op: Builder, x: Value, y: Value, t: Value | None, perm: list[int]
    ) -> Value:
        """A view and a Transpose that moves only axes of size 1 → one view"""
        source = x if t is None else t
        moved = [each for each in perm if shape(source)[axis(source, each)] != 1]
        need(moved == sorted(moved), "the Transpose moves data")
        return viewed(op, x, shape(y))

    @rule(f"y = {VIEW}(node := {UNARY}({VIEW}(x, *_, **_), *rest, **_), *_, **_)")
    def across_unary(
        self, op: Builder, x: Value, y: Value, node: ir.Node, rest: list[Value | None]
    ) -> Value:
        """Reshape(Relu(Reshape(x))) → Reshape(Relu(x)), for every unary operator"""
        return viewed(op, op.remake(node, x, *rest), shape(y))

    @rule(f"y = {VIEW}(node := {BINARY}(t := {VIEW}(x, *_, **_), c), *_, **_)")
    def across_scalar(
        self, op: Builder, x: Value, y: Value, t: Value, node: ir.Node, c: Const
    ) -> Value:
        """Reshape(Reshape(x) * c) → Reshape(x * c), for any arithmetic with a number"""
        need(c.size == 1, "the other operand is not one number")
        number = op.constant(c.numpy().reshape(()))
        operands = (x, number) if node.inputs[0] is t else (number, x)
        return viewed(op, op.remake(node, *operands), shape(y))


class FuseConsecutiveSqueezes(_Fusion, name="fuse_consecutive_squeezes"):
    """Merge two Squeezes, even where no shape is known."""

    @rule("Squeeze(Squeeze(x, first), second)", shared=True)
    def merge(self, op: Builder, x: Value, first: list[int], second: list[int]) -> Value:
        """Squeeze(Squeeze(x)) → Squeeze(x)"""
        need(first and second and min(*first, *second) >= 0, "an axis counts from the back")
        return op.Squeeze(x, _combined(first, second))

    @rule("Squeeze(Unsqueeze(x, axes), axes) | Unsqueeze(Squeeze(x, axes), axes)", shared=True)
    def cancel(self, op: Builder, x: Value, axes: list[int]) -> Value:
        """Squeeze(Unsqueeze(x, axes), axes), or the reverse → x"""
        need(axes, "Squeeze names no axes")
        return x


class FuseConsecutiveUnsqueezes(_Fusion, name="fuse_consecutive_unsqueezes"):
    """Merge two Unsqueezes, even where no shape is known.

    It is not a default: OpenCV 4 refuses an Unsqueeze of several axes.
    """

    @rule("Unsqueeze(Unsqueeze(x, first), second)", shared=True)
    def merge(self, op: Builder, x: Value, first: list[int], second: list[int]) -> Value:
        """Unsqueeze(Unsqueeze(x)) → Unsqueeze(x)"""
        need(first and second and min(*first, *second) >= 0, "an axis counts from the back")
        return op.Unsqueeze(x, _combined(second, first))


def _combined(outer: list[int], inner: list[int]) -> list[int]:
    """`outer` with `inner`, which counts only the axes that `outer` leaves."""
    need(max(*outer, *inner) < _MAX_RANK, "an axis is out of range")
    others = [each for each in range(2 * _MAX_RANK) if each not in outer]
    return sorted([*outer, *(others[each] for each in inner)])


class FuseConsecutiveReduceUnsqueeze(_Fusion, name="fuse_consecutive_reduce_unsqueeze"):
    """Keep the reduced axes instead of putting them back."""

    @rule(
        f"""
        reduce = {any_with(Trait.REDUCES)}(x, axes, keepdims=0, **_)
        y = (Unsqueeze | Reshape)(reduce, _, **_)
        """
    )
    def keepdims(
        self, op: Builder, reduce: ir.Node, x: Value, axes: Value | None, y: Value
    ) -> Value:
        """Unsqueeze(ReduceSum(x, keepdims=0)) → ReduceSum(x, keepdims=1), for every reduction"""
        kept: Value = op.remake(reduce, x, axes, keepdims=1)
        need(shape(kept) == shape(y), "the axes that are put back are not the reduced ones")
        return kept
