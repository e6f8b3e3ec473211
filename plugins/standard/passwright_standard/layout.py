"""Chains of Reshape, Squeeze, Unsqueeze, Flatten and Transpose."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, Dim, RulePass, Value, at_least, fact, need, rank, rule, shape
from passwright_standard.views import VIEW, is_viewable, viewed

_UNARY = """(Abs | Cast | Ceil | Clip | Cos | Elu | Erf | Exp | Floor | Gelu | HardSigmoid
    | HardSwish | LeakyRelu | Log | Neg | Not | Reciprocal | Relu | Selu | Sigmoid | Sin | Softplus
    | Sqrt | Tanh)"""
_BINARY = "(Add | Sub | Mul | Div | Pow | Min | Max)"


class _Fusion(RulePass, stage="simplify", kind="fuse", improves="compute"):
    pass


def permutation(perm: list[int] | None, x: Value) -> list[int]:
    return list(range(rank(x)))[::-1] if perm is None else perm


class FuseConsecutiveTransposes(_Fusion, name="fuse_consecutive_transposes"):
    """Merge Transposes, also across elementwise operators and Reshapes that only regroup axes."""

    @rule("Transpose(Transpose(x, perm=first), perm=second)", shared=True)
    def merge(
        self, op: Builder, x: Value, first: list[int] | None, second: list[int] | None
    ) -> Value:
        first, second = permutation(first, x), permutation(second, x)
        return op.Transpose(x, perm=[first[axis] for axis in second])

    @rule(f"Transpose(node := {_UNARY}(Transpose(x, perm=first), *rest, **_), perm=second)")
    def across_unary(
        self,
        op: Builder,
        x: Value,
        node: ir.Node,
        rest: list[Value | None],
        first: list[int],
        second: list[int],
    ) -> Value:
        return op.Transpose(op.remake(node, x, *rest), perm=[first[axis] for axis in second])

    @rule(f"Transpose(node := {_BINARY}(t := Transpose(x, perm=first), other), perm=second)")
    def across_binary(
        self,
        op: Builder,
        x: Value,
        node: ir.Node,
        other: Value,
        first: list[int],
        second: list[int],
        t: Value,
    ) -> Value:
        source = other.producer()
        is_turned = source is not None and source.op_type == "Transpose" and len(other.uses()) == 1
        need(
            is_turned or (source is None and other.const_value is not None),
            "the other operand would need a Transpose",
        )
        need(rank(other) <= len(first), "the other operand has more axes")
        if rank(other):
            other = viewed(op, other, (1,) * (len(first) - rank(other)) + shape(other))
            other = op.Transpose(other, perm=np.argsort(first))
        operands = (x, other) if node.inputs[0] is t else (other, x)
        return op.Transpose(op.remake(node, *operands), perm=[first[axis] for axis in second])

    @rule(f"y = {VIEW}(Transpose(merged := {VIEW}(x, *_, **_), perm=perm), *_, **_)")
    def regrouped(self, op: Builder, x: Value, merged: Value, y: Value, perm: list[int]) -> Value:
        groups = _groups(shape(x), shape(merged))
        order = [axis for index in perm for axis in groups[index]]
        need(tuple(shape(x)[axis] for axis in order) == shape(y), "the axes are not restored")
        return op.Transpose(x, perm=order)

    @rule(f"y = Reshape(turned := Transpose({VIEW}(x, *_, **_), perm=perm), target, **_)")
    def split_afterwards(
        self, op: Builder, x: Value, turned: Value, y: Value, target: Value, perm: list[int]
    ) -> Value:
        groups = _groups(shape(y), shape(turned))
        order = [axis for index in np.argsort(perm) for axis in groups[index]]
        sizes = [shape(y)[axis] for axis in order]
        if is_viewable(shape(x), sizes):
            split = viewed(op, x, sizes)
        else:
            need(fact(target).content == shape(y), "the target does not spell out every size")
            split = op.Reshape(x, op.Gather(target, order), allowzero=1)
        return op.Transpose(split, perm=np.argsort(order))


def _groups(source: Sequence[Dim], merged: Sequence[Dim]) -> list[list[int]]:
    """For each axis of `merged`, the axes of `source` that it stands for."""

    def take(axes: list[int], sizes: Sequence[Dim]) -> list[list[int]]:
        groups: list[list[int]] = []
        for size in sizes:
            counts = (
                n for n in range(len(axes) + 1) if math.prod(source[a] for a in axes[:n]) == size
            )
            if (count := next(counts, None)) is None:
                break
            groups.append(sorted(axes[:count]))
            del axes[:count]
        return groups

    axes = list(range(len(source)))
    front = take(axes, merged[:-1])
    axes.reverse()
    back = take(axes, merged[: len(front) : -1])
    # The one size in between is whatever is left, even if the analysis could not name it.
    need(len(front) + len(back) + 1 == len(merged), "the Reshape does not just merge axes")
    return [*front, sorted(axes), *back[::-1]]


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

    @rule(f"y = {VIEW}(node := {_UNARY}({VIEW}(x, *_, **_), *rest, **_), *_, **_)")
    def across_unary(
        self, op: Builder, x: Value, y: Value, node: ir.Node, rest: list[Value | None]
    ) -> Value:
        return viewed(op, op.remake(node, x, *rest), shape(y))

    @rule(f"y = {VIEW}(node := {_BINARY}(t := {VIEW}(x, *_, **_), c), *_, **_)")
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
