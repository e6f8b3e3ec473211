"""Chains of Transposes."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import Builder, Dim, RulePass, Value, const, fact, need, rank, rule, shape
from passwright_standard._common.views import BINARY, UNARY, VIEW, is_viewable, viewed
from passwright_standard.layout.axes import standard_name


def _permutation(perm: list[int] | None, x: Value) -> list[int]:
    return list(range(rank(x)))[::-1] if perm is None else perm


class FuseConsecutiveTransposes(
    RulePass, name="fuse_consecutive_transposes", stage="simplify", kind="fuse", improves="compute"
):
    """Merge Transposes, also across elementwise operators and Reshapes that only regroup axes."""

    @rule("Transpose(Transpose(x, perm=first), perm=second)", shared=True)
    def merge(
        self, op: Builder, x: Value, first: list[int] | None, second: list[int] | None
    ) -> Value:
        """Transpose(Transpose(x)) → Transpose(x)"""
        first, second = _permutation(first, x), _permutation(second, x)
        return op.Transpose(x, perm=[first[axis] for axis in second])

    @rule("MatMul(Transpose(x, perm=perm), v)", shared=True)
    def times_vector(self, op: Builder, x: Value, perm: list[int] | None, v: Value) -> Value:
        """MatMul(Transpose(x), vector) → MatMul(vector, x); onnxruntime fuses the former wrongly"""
        need(rank(v) == 1 and rank(x) > 1, "MatMul's second input is not a vector")
        *batch, rows, columns = range(rank(x))
        need(_permutation(perm, x) == [*batch, columns, rows], "Transpose moves other axes")
        return op.MatMul(v, x)

    @rule(f"Transpose(node := {UNARY}(Transpose(x, perm=first), *rest, **_), perm=second)")
    def across_unary(
        self,
        op: Builder,
        x: Value,
        node: ir.Node,
        rest: list[Value | None],
        first: list[int],
        second: list[int],
    ) -> Value:
        """Transpose(f(Transpose(x))) → Transpose(f(x))"""
        return op.Transpose(op.remake(node, x, *rest), perm=[first[axis] for axis in second])

    @rule(f"Transpose(node := {BINARY}(t := Transpose(x, perm=first), other), perm=second)")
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
        """Transpose(f(Transpose(x), other)) → Transpose(f(x, Transpose(other)))"""
        is_transposed = standard_name(other.producer()) == "Transpose" and len(other.uses()) == 1
        need(is_transposed or const(other), "the other operand would need a Transpose")
        need(rank(other) <= len(first), "the other operand has more axes than the Transpose")
        if rank(other):
            other = viewed(op, other, (1,) * (len(first) - rank(other)) + shape(other))
            other = op.Transpose(other, perm=np.argsort(first))
        operands = (x, other) if node.inputs[0] is t else (other, x)
        return op.Transpose(op.remake(node, *operands), perm=[first[axis] for axis in second])

    @rule(f"y = {VIEW}(Transpose(merged := {VIEW}(x, *_, **_), perm=perm), *_, **_)")
    def regrouped(self, op: Builder, x: Value, merged: Value, y: Value, perm: list[int]) -> Value:
        """split(Transpose(merge(x))) → Transpose(x)"""
        groups = _groups(shape(x), shape(merged))
        order = [axis for index in perm for axis in groups[index]]
        is_restored = tuple(shape(x)[axis] for axis in order) == shape(y)
        need(is_restored, "the second view does not restore the axes that the first merged")
        return op.Transpose(x, perm=order)

    @rule(f"y = Reshape(transposed := Transpose({VIEW}(x, *_, **_), perm=perm), target, **_)")
    def split_afterwards(
        self, op: Builder, x: Value, transposed: Value, y: Value, target: Value, perm: list[int]
    ) -> Value:
        """split(Transpose(view(x))) → Transpose(view(x))"""
        groups = _groups(shape(y), shape(transposed))
        order = [axis for index in np.argsort(perm) for axis in groups[index]]
        sizes = [shape(y)[axis] for axis in order]
        if is_viewable(shape(x), sizes):
            split = viewed(op, x, sizes)
        else:
            need(fact(target).content == shape(y), "Reshape's target does not list every size")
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
