"""Nodes that change nothing."""

import math

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, dtype, fact, need, rank, rule, shape
from passwright_standard._common.numerics import is_uniform


class _Nop(RulePass, stage="simplify", kind="nop", improves="compute"):
    pass


def _unchanged(x: Value, y: Value) -> Value:
    need(shape(x) == shape(y), "the shape may change")
    return x


class EliminateNopReshape(_Nop, name="eliminate_nop_reshape"):
    """Remove a Reshape to the shape that its input has."""

    @rule("y = Reshape(x, _, allowzero=_)")
    def same_shape(self, op: Builder, x: Value, y: Value) -> Value:
        return _unchanged(x, y)

    @rule("Reshape(x, Shape(x), allowzero=_)", shared=True)
    def own_shape(self, op: Builder, x: Value) -> Value:
        return x


class EliminateNopFlatten(_Nop, name="eliminate_nop_flatten"):
    """Remove a Flatten or a Squeeze that leaves the shape as it is."""

    @rule("y = (Flatten | Squeeze | Unsqueeze)(x, _, **_)")
    def same_shape(self, op: Builder, x: Value, y: Value) -> Value:
        return _unchanged(x, y)


class EliminateNopExpand(_Nop, name="eliminate_nop_expand"):
    """Remove an Expand or a Tile that repeats nothing."""

    @rule("y = Expand(x, _)")
    def expand(self, op: Builder, x: Value, y: Value) -> Value:
        added = rank(y) - rank(x)
        need(shape(y) == (1,) * added + shape(x), "the shape may change")
        return op.Unsqueeze(x, list(range(added))) if added else x

    @rule("Tile(x, repeats)")
    def tile(self, op: Builder, x: Value, repeats: Const) -> Value:
        need(repeats.is_all(1), "it repeats")
        return x


class EliminateNopSlice(_Nop, name="eliminate_nop_slice"):
    """Remove a Slice, Gather or ScatterND that takes every element in order."""

    @rule("y = Slice(x, _, _, _, steps)")
    def whole(self, op: Builder, x: Value, y: Value, steps: Const | None) -> Value:
        need(steps is None or steps.is_all(1), "it has a step")
        return _unchanged(x, y)

    @rule("Gather(x, indices, axis=axis)")
    def gather(self, op: Builder, x: Value, indices: Const, axis: int) -> Value:
        size = shape(x)[axis]
        need(
            isinstance(size, int) and indices.shape in [(size,), ()][: 1 + (size == 1)],
            "it takes only a part",
        )
        if indices.ndim == 0:
            return op.Squeeze(x, [axis])
        need(indices.tolist() == list(range(indices.size)), "it reorders")
        return x

    @rule("ScatterND(x, indices, updates)")
    def scatter(self, op: Builder, x: Value, indices: Const, updates: Value) -> Value:
        need(shape(x) == shape(updates) and indices.shape == (shape(x)[0], 1), "it updates a part")
        need(indices.numpy().ravel().tolist() == list(range(indices.size)), "it reorders")
        return updates

    @rule("ScatterND(x, Unsqueeze(rows := Range(0, _, 1), [-1] | [1]), updates)", shared=True)
    def scatter_range(self, op: Builder, x: Value, rows: Value, updates: Value) -> Value:
        need(shape(x) == shape(updates) and shape(rows) == shape(x)[:1], "it updates a part")
        return updates


class EliminateNopResize(_Nop, name="eliminate_nop_resize"):
    """Remove a Resize to the same size."""

    @rule("y = Resize(x, _, scales, _, coordinate_transformation_mode=mode, **_)")
    def same_size(self, op: Builder, x: Value, y: Value, scales: Const | None, mode: str) -> Value:
        need(not mode.startswith("tf_"), "the mode shifts or crops")
        need(scales is None or scales.is_all(1), "it scales")
        return _unchanged(x, y)


class EliminateNopTranspose(_Nop, name="eliminate_nop_transpose"):
    """Remove a Transpose that keeps the order of the axes."""

    @rule("Transpose(x, perm=perm)")
    def in_order(self, op: Builder, x: Value, perm: list[int] | None) -> Value:
        need(rank(x) < 2 if perm is None else perm == sorted(perm), "it moves an axis")
        return x


class EliminateNopCast(_Nop, name="eliminate_nop_cast"):
    """Remove casts to the type that a value has, and detours through a type that loses nothing."""

    @rule("y = Cast(x, **_)")
    def same_type(self, op: Builder, x: Value, y: Value) -> Value:
        need(fact(x).dtype == fact(y).dtype is not None, "the type changes")
        need("FLOAT8" not in str(fact(x).dtype), "a cast to 8-bit floats may saturate")
        return x

    @rule("CastLike(x, like, **attrs)")
    def known_type(self, op: Builder, x: Value, like: Value, attrs: dict[str, object]) -> Value:
        need(fact(like).dtype, "the type is not known")
        return op.Cast(x, to=fact(like).dtype, **attrs)

    @rule("Cast(wide := Cast(x, to=_), to=to)", shared=True)
    def detour(self, op: Builder, x: Value, wide: Value, to: int) -> Value:
        first, second, last = dtype(x), dtype(wide), ir.DataType(to).numpy()
        need(
            all(t.kind in "biuf" and "8_" not in t.name for t in (first, second, last)),
            "a type is unusual",
        )
        is_exact = first.kind == "b" or (
            second.itemsize > first.itemsize
            and first.kind + second.kind in ("ff", "ii", "uu", "ui", "if", "uf")
        )
        need(is_exact, "the first cast may lose information")
        # A float that is out of range and an integer that is out of range convert differently.
        need(
            first.kind in "bf" or second.kind != "f" or last.kind not in "iu" or last == first,
            "it may overflow",
        )
        return op.Cast(x, to=to)


class EliminateNopDropout(_Nop, name="eliminate_nop_dropout"):
    """Remove a Dropout that is not training, unless its mask is read."""

    @rule("Dropout(x, _, training, seed=_)")
    def inference(self, op: Builder, x: Value, training: Const | None) -> Value:
        need(training is None or not training.item(), "it is training")
        return x


class EliminateNopPad(_Nop, name="eliminate_nop_pad"):
    """Remove a Pad by nothing."""

    @rule("Pad(x, pads, *_, mode=_)")
    def by_nothing(self, op: Builder, x: Value, pads: Const) -> Value:
        need(pads.is_all(0), "it pads")
        return x


class EliminateNopConcat(_Nop, name="eliminate_nop_concat"):
    """Remove a Concat of one input, and empty inputs of any other."""

    @rule("(Concat | Sum | Mean | Min | Max)(x, **_)")
    def single(self, op: Builder, x: Value) -> Value:
        return x

    @rule("y = Concat(*parts, axis=axis)")
    def empty_parts(self, op: Builder, y: Value, parts: list[Value], axis: int) -> Value:
        kept = [part for part in parts if shape(part)[axis] != 0]
        need(0 < len(kept) < len(parts), "no input is empty")
        return op.Concat(*kept, axis=axis)


class EliminateNopSplit(_Nop, name="eliminate_nop_split"):
    """Remove a Split into one part, and one whose parts are put back together."""

    @rule("split = Split(x, _, **_)")
    def single(self, op: Builder, split: ir.Node, x: Value) -> Value:
        need(len(split.outputs) == 1, "it has several parts")
        return x

    @rule("Concat(first := Split(x, _, axis=cut, **_), *rest, axis=axis)", shared=True)
    def rejoined(
        self, op: Builder, first: ir.Node, rest: list[Value], x: Value, cut: int, axis: int
    ) -> Value:
        need(list(first.outputs[1:]) == rest, "the parts are not all there in order")
        need(cut == axis or cut % rank(x) == axis % rank(x), "the axes differ")
        return x


class EliminateNopWithUnit(_Nop, name="eliminate_nop_with_unit"):
    """Remove arithmetic with 0, 1, true or false that leaves values and shape as they are."""

    @rule("y = (Add | Sub | Or | Xor)(x, zero)")
    def zero(self, op: Builder, x: Value, y: Value, zero: Const) -> Value:
        need(zero.is_all(0), "the operand is not all zeros")
        return _unchanged(x, y) if rank(zero) else x

    @rule("y = (Mul | Div | Pow | And)(x, one)")
    def one(self, op: Builder, x: Value, y: Value, one: Const) -> Value:
        need(one.is_all(1), "the operand is not all ones")
        return _unchanged(x, y) if rank(one) else x

    @rule("y = (Min | Max)(x, bound)")
    def unbounded(self, op: Builder, x: Value, y: ir.Node, bound: Const) -> Value:
        need(bound.is_all(math.inf if y.op_type == "Min" else -math.inf), "it bounds")
        return _unchanged(x, y.outputs[0])

    @rule("y = Where(condition, a, b)")
    def where(self, op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
        always = a is b or is_uniform(condition, 1)
        need(always or is_uniform(condition, 0), "the condition varies")
        return _unchanged(a if always else b, y)

    @rule("node = (Conv | ConvTranspose | Gemm)(x, w, bias, **_)")
    def zero_bias(self, op: Builder, node: ir.Node, x: Value, w: Const, bias: Const) -> Value:
        need(bias.is_all(0), "the bias is not all zeros")
        return op.remake(node, x, w)


class EliminateConsecutiveIdempotentOps(_Nop, name="eliminate_consecutive_idempotent_ops"):
    """Remove the second of two operators that change nothing the second time, or undo the first."""

    @rule(
        "Relu(t := Relu(_)) | Abs(u := (Abs | Relu)(_)) | Sign(v := Sign(_))"
        " | (Ceil | Floor | Round)(w := (Ceil | Floor | Round)(_))",
        shared=True,
    )
    def twice(self, op: Builder, t: Value, u: Value, v: Value, w: Value) -> Value:
        return t or u or v or w

    @rule("Neg(Neg(x)) | Not(Not(x))", shared=True)
    def undone(self, op: Builder, x: Value) -> Value:
        return x


class EliminateNopMonotoneArgmax(_Nop, name="eliminate_nop_monotone_argmax"):
    """Remove a Softmax or an increasing function in front of ArgMax or ArgMin.

    It is not a default: the function may round different inputs to one value, and the first of
    those then wins, where without it the true extreme does.
    """

    @rule("node = (ArgMax | ArgMin)((Exp | Sigmoid | Tanh)(x), **_)")
    def increasing(self, op: Builder, node: ir.Node, x: Value) -> Value:
        return op.remake(node, x)

    @rule("node = (ArgMax | ArgMin)((Softmax | LogSoftmax)(x, axis=over), axis=axis, **_)")
    def softmax(self, op: Builder, node: ir.Node, x: Value, over: int, axis: int) -> Value:
        need(over % rank(x) == axis % rank(x), "the axes differ")
        return op.remake(node, x)
