"""The forms of rotary position embeddings."""

import numpy as np

from passwright import Builder, Value, axis, const, fact, need, rank, rule, shape, static_size
from passwright_standard.transformers.operators import RotaryEmbedding
from passwright_standard.transformers.recognition import Recognition, need_float32

# Where they keep the width, these keep each row whole (a Slice at worst reverses it).
_ROW_BY_ROW = {"Cos", "Sin", "Cast", "Expand", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def _cut(name: str, source: str) -> str:
    """A Slice of one axis, whose start and axis get names."""
    return f"Slice({source}, {name}_start, _, {name}_axis, None | [1])"


def _is_last(index: int | None, x: Value) -> bool:
    return index is not None and axis(x, index) == rank(x) - 1


def _need_parts(x: Value, first: Value, second: Value, *cuts: tuple[int | None, ...]) -> None:
    """`first` and `second` are all of `x`, cut once along its last axis."""
    width = static_size(first, -1)
    need(width + static_size(second, -1) == static_size(x, -1), "the parts are not the whole")
    for wanted, (start, index) in zip((0, width), cuts):
        need(_is_last(index, x), "the parts are cut along another axis")
        need(start in (None, wanted, wanted - static_size(x, -1)), "the parts are out of order")


class RecognizeRotaryEmbedding(Recognition, name="recognize_rotary_embedding"):
    """Turn a rotation by halves into `passwright::RotaryEmbedding`, for another pass to fuse."""

    @rule(
        f"""
        low, high = Split(x, _, axis=split_axis, **_)
        first = low | {_cut("first", "x")}
        second = high | {_cut("second", "x")}
        y = Add(Mul(x, cos), Mul(Concat(Neg(second), first, axis=joined_axis), sin))
        """,
        may_grow=True,  # constant tables are cut for each layer, and then merged again
        rounds=True,
    )
    def halves(
        self,
        op: Builder,
        x: Value,
        y: Value,
        first: Value,
        second: Value,
        cos: Value,
        sin: Value,
        joined_axis: int,
        split_axis: int | None,
        first_start: int | None,
        first_axis: int | None,
        second_start: int | None,
        second_axis: int | None,
    ) -> Value:
        """x * cos + Concat(-x₂, x₁) * sin → passwright.RotaryEmbedding(x, cos, sin)"""
        need_float32(x, "the rotation")
        need(rank(x) == 4 and shape(y) == shape(x), "the rotated value does not have four axes")
        swaps_halves = _is_last(joined_axis, x) and shape(first) == shape(second)
        need(swaps_halves, "Concat does not swap the two halves of each row")
        cuts = (first_start, first_axis or split_axis), (second_start, second_axis or split_axis)
        _need_parts(x, first, second, *cuts)
        need(isinstance(shape(x)[1], int), "the rotated value's number of heads is not fixed")
        need(shape(cos) == shape(sin), "the rotation's cosines and sines differ in shape")
        return op.call(RotaryEmbedding, x, _half_table(op, cos, x), _half_table(op, sin, x))

    @rule(
        f"""
        low, high = Split(x, _, axis=split_axis, **_)
        first = low | {_cut("first", "x")}
        second = high | {_cut("second", "x")}
        Concat(passwright.RotaryEmbedding(first, cos, sin), second, axis=joined_axis)
        """
    )
    def partial(
        self,
        op: Builder,
        x: Value,
        first: Value,
        second: Value,
        cos: Value,
        sin: Value,
        joined_axis: int,
        split_axis: int | None,
        first_start: int | None,
        first_axis: int | None,
        second_start: int | None,
        second_axis: int | None,
    ) -> Value:
        """Concat(RotaryEmbedding(x₁, cos, sin), x₂) → RotaryEmbedding(x, cos, sin)"""
        need(_is_last(joined_axis, x), "Concat joins the parts along another axis")
        cuts = (first_start, first_axis or split_axis), (second_start, second_axis or split_axis)
        _need_parts(x, first, second, *cuts)
        return op.call(RotaryEmbedding, x, cos, sin)


def _half_table(op: Builder, table: Value, x: Value) -> Value:
    """`[1 or batch, sequence, features / 2]`, from a table that broadcasts against `x`."""
    batch, heads, *rest = (1,) * (4 - rank(table)) + shape(table)
    need(heads == 1 and tuple(rest) == shape(x)[2:], "the angles are not one row per position")
    need(batch in (1, shape(x)[0]), "the angles may have another batch")
    need(has_equal_halves(table), "the two halves of a row of angles may differ")
    if rank(table) == 4:
        table = op.Squeeze(table, [1])
    elif rank(table) < 3:
        table = op.Unsqueeze(table, list(range(3 - rank(table))))
    return op.Slice(table, [0], [static_size(x, 3) // 2], [2])


def has_equal_halves(table: Value) -> bool:
    """Follow the rows back to where they were doubled."""
    width = static_size(table, -1)
    while (found := const(table)) is None:
        node = table.producer()
        if node is None or node.domain:
            return False
        source, *others = node.inputs
        if node.op_type == "Concat":
            return others == [source] and _is_last(node.attributes.get_int("axis"), table)
        if node.op_type == "Mul" and fact(source or table).shape in ((), (1,)):
            source, others = others[0], [source]
        if source is None or shape(source)[-1:] != (width,):
            return False
        if node.op_type == "Gather":
            keeps_rows = not _is_last(node.attributes.get_int("axis", 0), source)
        elif node.op_type == "Mul":
            keeps_rows = fact(others[0] or table).shape in ((), (1,))
        else:
            keeps_rows = node.op_type in _ROW_BY_ROW
        if not keeps_rows:
            return False
        table = source
    return all(
        np.array_equal(block[..., : width // 2], block[..., width // 2 :])
        for block in (found.blocks() if found.ndim > 1 else [found.numpy()])
    )
