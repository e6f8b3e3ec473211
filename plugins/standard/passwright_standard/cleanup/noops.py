"""Nodes that change nothing."""

import math
from typing import Any

import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    RulePass,
    Value,
    assume,
    axis,
    dtype,
    fact,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard._common.numerics import is_uniform, is_zeros
from passwright_standard._common.views import viewed

# For each kind of number, the kinds whose wider types hold all of its values.
_HOLDS = {"f": "f", "i": "if", "u": "uif"}
_ROUNDINGS = ("Ceil", "Floor", "Round")
# For each operator, those whose results it leaves as they are.
_LEAVES_ALONE = {
    "Relu": ("Relu",),
    "Abs": ("Abs", "Relu"),
    "Sign": ("Sign",),
    **dict.fromkeys(_ROUNDINGS, _ROUNDINGS),
}
_IDEMPOTENT = f"({' | '.join(_LEAVES_ALONE)})"


class _Nop(RulePass, stage="simplify", kind="nop", improves="compute"):
    pass


def _unchanged(x: Value, y: Value) -> Value:
    need(shape(x) == shape(y), "the result's shape may differ from the input's")
    return x


class EliminateNopReshape(_Nop, name="eliminate_nop_reshape"):
    """Remove a Reshape to the shape that its input has."""

    @rule("y = Reshape(x, _, allowzero=_)")
    def same_shape(self, op: Builder, x: Value, y: Value) -> Value:
        """Reshape(x, the shape that x has) → x"""
        return _unchanged(x, y)

    @rule("Reshape(x, Shape(x), allowzero=_)", shared=True)
    def own_shape(self, op: Builder, x: Value) -> Value:
        """Reshape(x, Shape(x)) → x"""
        return x


class EliminateNopFlatten(_Nop, name="eliminate_nop_flatten"):
    """Remove a Flatten or a Squeeze that leaves the shape as it is."""

    @rule("y = (Flatten | Squeeze | Unsqueeze)(x, _, **_)")
    def same_shape(self, op: Builder, x: Value, y: Value) -> Value:
        """Flatten, Squeeze or Unsqueeze that keeps the shape of x → x"""
        return _unchanged(x, y)


class EliminateNopExpand(_Nop, name="eliminate_nop_expand"):
    """Remove an Expand or a Tile that repeats nothing."""

    @rule("y = Expand(x, _)")
    def expand(self, op: Builder, x: Value, y: Value) -> Value:
        """Expand(x) that adds only axes of size 1 → x, or a view of x"""
        added = rank(y) - rank(x)
        need(shape(y) == (1,) * added + shape(x), "Expand may repeat elements")
        return viewed(op, x, shape(y))

    @rule("Tile(x, repeats)")
    def tile(self, op: Builder, x: Value, repeats: Const) -> Value:
        """Tile(x, ones) → x"""
        need(repeats.is_all(1), "Tile's repeats are not all 1")
        return x


class EliminateNopSlice(_Nop, name="eliminate_nop_slice"):
    """Remove a Slice, Gather or ScatterND that takes every element in order."""

    @rule("y = Slice(x, _, _, _, steps)")
    def whole(self, op: Builder, x: Value, y: Value, steps: Const | None) -> Value:
        """Slice(x) that takes everything → x"""
        need(steps is None or steps.is_all(1), "Slice has a step other than 1")
        return _unchanged(x, y)

    @rule("Gather(x, indices, axis=along)")
    def gather(self, op: Builder, x: Value, indices: Const, along: int) -> Value:
        """Gather(x, [0, 1, ..., n - 1]) → x"""
        size = static_size(x, along)
        need(indices.ndim <= 1 and indices.size == size, "Gather takes only a part of the axis")
        if indices.ndim == 0:
            return op.Squeeze(x, [along])
        need(indices.tolist() == list(range(size)), "Gather's indices are not in order")
        return x

    @rule("ScatterND(x, indices, updates)")
    def scatter(self, op: Builder, x: Value, indices: Const, updates: Value) -> Value:
        """ScatterND(x, [[0], [1], ..., [n - 1]], updates) → updates"""
        is_whole = shape(x) == shape(updates) and indices.shape == (*shape(x)[:1], 1)
        need(is_whole, "ScatterND updates only a part")
        need(
            indices.numpy().ravel().tolist() == list(range(indices.size)),
            "ScatterND's indices are not in order",
        )
        return updates

    @rule("ScatterND(x, Unsqueeze(rows := Range(0, _, 1), [-1] | [1]), updates)", shared=True)
    def scatter_range(self, op: Builder, x: Value, rows: Value, updates: Value) -> Value:
        """ScatterND(x, Unsqueeze(Range(0, n, 1)), updates) → updates"""
        need(
            shape(x) == shape(updates) and shape(rows) == shape(x)[:1],
            "ScatterND updates only a part",
        )
        return updates


class EliminateNopResize(_Nop, name="eliminate_nop_resize"):
    """Remove a Resize to the same size."""

    @rule("y = Resize(x, _, scales, _, coordinate_transformation_mode=mode, **_)")
    def same_size(self, op: Builder, x: Value, y: Value, scales: Const | None, mode: str) -> Value:
        """Resize(x) to the size that x has → x"""
        need(not mode.startswith("tf_"), "Resize's mode shifts or crops")
        need(scales is None or scales.is_all(1), "Resize's scales are not all 1")
        return _unchanged(x, y)


class EliminateNopTranspose(_Nop, name="eliminate_nop_transpose"):
    """Remove a Transpose that keeps the order of the axes."""

    @rule("Transpose(x, perm=perm)")
    def in_order(self, op: Builder, x: Value, perm: list[int] | None) -> Value:
        """Transpose(x, perm=[0, 1, ...]) → x"""
        need(rank(x) < 2 if perm is None else perm == sorted(perm), "Transpose moves an axis")
        return x


class EliminateNopCast(_Nop, name="eliminate_nop_cast"):
    """Remove casts to the type that a value has, and detours through a type that loses nothing."""

    @rule("y = Cast(x, **_)")
    def same_type(self, op: Builder, x: Value, y: Value) -> Value:
        """Cast(x) to the type that x has → x"""
        need(fact(x).dtype == fact(y).dtype is not None, "Cast changes the type")
        need("FLOAT8" not in str(fact(x).dtype), "a Cast to 8-bit floats may saturate")
        return x

    @rule("CastLike(x, like, **attrs)")
    def known_type(self, op: Builder, x: Value, like: Value, attrs: dict[str, object]) -> Value:
        """CastLike(x, like) → Cast(x, to=the type of like)"""
        need(fact(like).dtype, "the type of CastLike's second input is not known")
        return op.Cast(x, to=fact(like).dtype, **attrs)

    @rule("Cast(wide := Cast(x, to=_), to=to)", shared=True)
    def detour(self, op: Builder, x: Value, wide: Value, to: int) -> Value:
        """Cast(Cast(x, to=a wider type), to=t) → Cast(x, to=t)"""
        first, second, last = dtype(x), dtype(wide), ir.DataType(to).numpy()
        need(
            all(each.kind in "biuf" and "8_" not in each.name for each in (first, second, last)),
            "a Cast's type is not a plain integer, float or boolean",
        )
        is_wider = second.itemsize > first.itemsize and second.kind in _HOLDS.get(first.kind, "")
        need(first.kind == "b" or is_wider, "the first Cast may lose information")
        # A float that is out of range and an integer that is out of range convert differently.
        through_float = first.kind in "iu" and second.kind == "f" and last.kind in "iu"
        need(not through_float or last == first, "the second Cast may overflow")
        return op.Cast(x, to=to)


class EliminateNopDropout(_Nop, name="eliminate_nop_dropout"):
    """Remove a Dropout that is not training, unless its mask is read."""

    @rule("Dropout(x, _, training, seed=_)")
    def inference(self, op: Builder, x: Value, training: Const | None) -> Value:
        """Dropout(x) outside training → x"""
        need(training is None or not training.item(), "Dropout is in training mode")
        return x


class EliminateNopPad(_Nop, name="eliminate_nop_pad"):
    """Remove a Pad by nothing."""

    @rule("Pad(x, pads, *_, mode=_)")
    def by_nothing(self, op: Builder, x: Value, pads: Const) -> Value:
        """Pad(x, zeros) → x"""
        need(pads.is_all(0), "Pad's amounts are not all 0")
        return x


class EliminateNopConcat(_Nop, name="eliminate_nop_concat"):
    """Remove a Concat of one input, and empty inputs of any other."""

    @rule("(Concat | Sum | Mean | Min | Max)(x, **_)")
    def single(self, op: Builder, x: Value) -> Value:
        """Concat(x), Sum(x), Mean(x), Min(x) or Max(x) → x"""
        return x

    @rule("Concat(*parts, axis=along)")
    def empty_parts(self, op: Builder, parts: list[Value], along: int) -> Value:
        """Concat(a, empty, b) → Concat(a, b)"""
        kept = [part for part in parts if shape(part)[axis(part, along)] != 0]
        need(0 < len(kept) < len(parts), "no input of Concat is empty")
        return op.Concat(*kept, axis=along)


class EliminateNopSplit(_Nop, name="eliminate_nop_split"):
    """Remove a Split into one part, and one whose parts are put back together."""

    @rule("split = Split(x, _, **_)")
    def single(self, op: Builder, split: ir.Node, x: Value) -> Value:
        """Split(x) into one part → x"""
        need(len(split.outputs) == 1, "Split has several parts")
        return x

    @rule("Concat(first := Split(x, _, axis=cut, **_), *rest, axis=joined)", shared=True)
    def rejoined(
        self, op: Builder, first: ir.Node, rest: list[Value], x: Value, cut: int, joined: int
    ) -> Value:
        """Concat(*Split(x)) → x"""
        need(list(first.outputs[1:]) == rest, "Concat does not take all of Split's parts in order")
        need(cut == joined or axis(x, cut) == axis(x, joined), "Split's and Concat's axes differ")
        return x


class EliminateNopWithUnit(_Nop, name="eliminate_nop_with_unit"):
    """Remove idle arithmetic with 0, 1, true or false, and biases and initial states of zeros."""

    @rule("y = (Add | Sub | Or | Xor)(x, zero)")
    def zero(self, op: Builder, x: Value, y: Value, zero: Const) -> Value:
        """x + 0, x - 0, Or(x, false) or Xor(x, false) → x"""
        need(zero.is_all(0), "the operand is not all zeros")
        return _unchanged(x, y) if rank(zero) else x

    @rule("y = (Mul | Div | Pow | And)(x, one)")
    def one(self, op: Builder, x: Value, y: Value, one: Const) -> Value:
        """x * 1, x / 1, Pow(x, 1) or And(x, true) → x"""
        need(one.is_all(1), "the operand is not all ones")
        return _unchanged(x, y) if rank(one) else x

    @rule("y = (Min | Max)(x, bound)")
    def unbounded(self, op: Builder, x: Value, y: ir.Node, bound: Const) -> Value:
        """Min(x, inf) or Max(x, -inf) → x"""
        need(
            bound.is_all(math.inf if y.op_type == "Min" else -math.inf),
            f"{y.op_type}'s bound is finite",
        )
        return _unchanged(x, y.outputs[0])

    @rule("y = (ReduceSum | ReduceMean | ReduceProd | ReduceMin | ReduceMax)(x, axes, **_)")
    def one_term(self, op: Builder, x: Value, y: Value, axes: list[int]) -> Value:
        """ReduceSum(x) over axes of size 1 → x, or a view of x"""
        sizes = {shape(x)[axis(x, each)] for each in axes}
        need(sizes == {1}, "a reduced axis may have another size than 1")
        need(dtype(x).kind == "f", "onnxruntime rounds large integers as it reduces them")
        return viewed(op, x, shape(y))

    @rule("y = Where(condition, a, b)")
    def where(self, op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
        """Where(true, a, b), Where(false, b, a) or Where(c, a, a) → a"""
        always = a is b or is_uniform(condition, 1)
        need(always or is_uniform(condition, 0), "Where's condition varies")
        return _unchanged(a if always else b, y)

    @rule("node = (Conv | ConvTranspose | Gemm)(x, w, bias, **_)")
    def zero_bias(self, op: Builder, node: ir.Node, x: Value, w: Const, bias: Const) -> Value:
        """Conv(x, w, zeros) → Conv(x, w)"""
        need(bias.is_all(0), "the bias is not all zeros")
        return op.remake(node, x, w)

    @rule("node = (LSTM | GRU | RNN)(x, w, r, *rest, **_)")
    def zero_state(
        self, op: Builder, node: ir.Node, x: Value, w: Value, r: Value, rest: list[Value | None]
    ) -> Any:
        """LSTM(x, w, r, initial_h=zeros, initial_c=zeros) → LSTM(x, w, r)"""
        bias_and_lengths, states, peepholes = rest[:2], rest[2:4], rest[4:]
        zeros = [state for state in states if state is not None and is_zeros(state)]
        need(zeros, f"no initial state of {node.op_type} is all zeros")
        kept = [None if state in zeros else state for state in states]
        return op.remake(
            node, x, w, r, *bias_and_lengths, *kept, *peepholes, outputs=len(node.outputs)
        )


class EliminateConsecutiveIdempotentOps(_Nop, name="eliminate_consecutive_idempotent_ops"):
    """Remove the second of two operators that change nothing the second time, or undo the first."""

    @rule(f"outer = {_IDEMPOTENT}(inner := {_IDEMPOTENT}(_))", shared=True)
    def twice(self, op: Builder, outer: ir.Node, inner: ir.Node) -> Value:
        """Relu(Relu(x)) → Relu(x), and the like for Abs, Sign and rounding"""
        need(
            inner.op_type in _LEAVES_ALONE[outer.op_type],
            f"{outer.op_type} may change the result of {inner.op_type}",
        )
        return inner.outputs[0]

    @rule("Neg(Neg(x)) | Not(Not(x))", shared=True)
    def undone(self, op: Builder, x: Value) -> Value:
        """Neg(Neg(x)) or Not(Not(x)) → x"""
        return x


class EliminateNopMonotoneArgmax(_Nop, name="eliminate_nop_monotone_argmax"):
    """Remove a Softmax or an increasing function in front of ArgMax or ArgMin.

    It is not a default: the function may round different inputs to one value, and the first of
    those then wins, where without it the true extreme does.
    """

    _NO_TIES = "the function before an ArgMax or ArgMin rounds no two candidates to one value"

    @rule("node = (ArgMax | ArgMin)((Exp | Sigmoid | Tanh)(x), **_)")
    def increasing(self, op: Builder, node: ir.Node, x: Value) -> Value:
        """ArgMax(Exp(x)) → ArgMax(x), and the like for Sigmoid and Tanh"""
        assume(self._NO_TIES)
        return op.remake(node, x)

    @rule("node = (ArgMax | ArgMin)((Softmax | LogSoftmax)(x, axis=over), axis=along, **_)")
    def softmax(self, op: Builder, node: ir.Node, x: Value, over: int, along: int) -> Value:
        """ArgMax(Softmax(x)) → ArgMax(x)"""
        need(axis(x, over) == axis(x, along), f"Softmax's and {node.op_type}'s axes differ")
        assume(self._NO_TIES)
        return op.remake(node, x)
