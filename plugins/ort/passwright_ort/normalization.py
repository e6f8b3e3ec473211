"""Normalizations, with the sums that feed them."""

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, fact, need, rank, rule, shape
from passwright_ort import operators as ort
from passwright_ort.layout import fixed_size, need_single

# The sum comes first, so that the new node stands before whatever else reads it.
_SUM = "total = (Add | Sum)(Add(x, bias) | x, skip) | Sum(x, bias, skip)"
_LAYER_NORM = "(LayerNormalization | passwright.LayerNormalization)"


def _need_rows(x: Value, axis: int | None, *rows: Const | None) -> None:
    need_single(x)
    need(rank(x) == 3 and axis in (None, -1, 2), "it is not over the last of three axes")
    width = fixed_size(x, 2)
    need(
        all(row is None or row.shape == (width,) for row in rows),
        "a constant is not exactly one value per feature",
    )


def _need_skip(x: Value, skip: Value) -> None:
    # Given a larger skip, the kernel silently keeps the shape of x.
    need(shape(x) == shape(skip), "the two summands may differ in shape")


class FuseSkipRmsNormalization(
    RulePass,
    name="ort.fuse_skip_rms_normalization",
    needs=["recognize_rms_normalization"],
    kind="fuse",
    improves="memory",
):
    """Use SkipSimplifiedLayerNormalization for a residual sum and its RMS normalization."""

    @rule(f"{_SUM}\ntotal, passwright.RMSNormalization(total, gamma, epsilon=epsilon)")
    def skip(
        self, op: Builder, x: Value, bias: Const | None, skip: Value, gamma: Const, epsilon: float
    ) -> tuple[Value, Value]:
        _need_rows(x, None, gamma, bias)
        _need_skip(x, skip)
        y, _, _, total = op.call(
            ort.SkipSimplifiedLayerNormalization, x, skip, gamma, bias, epsilon=epsilon, outputs=4
        )
        return total, y


class FuseSkipLayerNormalization(
    RulePass,
    name="ort.fuse_skip_layer_normalization",
    needs=["recognize_layer_normalization"],
    after=["ort.fuse_embed_layer_normalization"],
    kind="fuse",
    improves="memory",
):
    """Use SkipLayerNormalization for a residual sum and its normalization.

    The target leaves it out: on a CPU the kernel is slower than Add and LayerNormalization.
    """

    @rule(f"{_SUM}\ntotal, {_LAYER_NORM}(total, gamma, beta, axis=axis, epsilon=epsilon)")
    def skip(
        self, op: Builder, x: Value, bias: Const | None, skip: Value, gamma: Const,
        beta: Const | None, axis: int | None, epsilon: float,
    ) -> tuple[Value, Value]:  # fmt: skip
        _need_rows(x, axis, gamma, beta, bias)
        _need_skip(x, skip)
        y, _, _, total = op.call(
            ort.SkipLayerNormalization, x, skip, gamma, beta, bias, epsilon=epsilon, outputs=4
        )
        return total, y


class FuseEmbedLayerNormalization(
    RulePass,
    name="ort.fuse_embed_layer_normalization",
    needs=["recognize_layer_normalization"],
    kind="fuse",
    improves="memory",
):
    """Use EmbedLayerNormalization for a sum of embeddings and its normalization.

    The target leaves it out: on a CPU the kernel is slower than the separate operators.
    """

    @rule(
        f"""
        tokens = Gather(words, ids) | Add(Gather(words, ids), Gather(segments, segment_ids))
        total = (Add | Sum)(tokens, Gather(positions, position_ids))
        {_LAYER_NORM}(total, gamma, beta, axis=axis, epsilon=epsilon)
        """
    )
    def embeddings(
        self, op: Builder, total: Value, words: Const, ids: Value, segments: Const | None,
        segment_ids: Value | None, positions: Const, position_ids: Value, gamma: Const, beta: Const,
        axis: int | None, epsilon: float,
    ) -> Value:  # fmt: skip
        _need_rows(total, axis, gamma, beta)
        batch, length, _ = shape(total)
        tables = [table for table in (words, positions, segments) if table]
        need(all(t.shape[1:] == gamma.shape for t in tables), "a table has other rows")
        need(
            shape(ids) == shape(segment_ids or ids) == (batch, length),
            "the ids are not [batch, sequence]",
        )
        if shape(position_ids) not in ((batch, length), (1, length)):
            position_ids = op.Expand(position_ids, op.Shape(ids))
        y, _ = op.call(
            ort.EmbedLayerNormalization, _rows(op, ids, words),
            segments and segment_ids and _rows(op, segment_ids, segments), words, positions,
            segments, gamma, beta, None, _rows(op, position_ids, positions), epsilon=epsilon,
        )  # fmt: skip
        return y


def _rows(op: Builder, ids: Value, table: Const) -> Value:
    """The kernel takes only int32, and unlike Gather does not count from the back."""
    span = fact(ids).span
    if span is None or span[0] < 0:
        ids = op.Mod(ids, table.shape[0])
    return op.Cast(ids, to=ir.DataType.INT32)
