"""Normalizations, with the sums that feed them."""

import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Context,
    Pass,
    Value,
    dtype,
    fact,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_ort import operators as ort
from passwright_ort.fusion import DOMAIN, Fusion, need_float32

# The sum comes first, so that the new node stands before whatever else reads it.
_SUM = "total = (Add | Sum)(Add(x, bias) | x, skip) | Sum(x, bias, skip)"
_LAYER_NORM = "(LayerNormalization | passwright.LayerNormalization)"
_SKIP_NORMALIZATIONS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_RMS_NORM = "(RMSNormalization | passwright.RMSNormalization)"


def _need_rows(x: Value, axis: int | None, *rows: Const | None) -> None:
    need_float32(x, "the fused normalization")
    need(
        rank(x) == 3 and axis in (None, -1, 2),
        "the normalization is not over the last of three axes",
    )
    width = static_size(x, 2)
    need(
        all(row is None or row.shape == (width,) for row in rows),
        "a scale or a bias is not exactly one value per feature",
    )


def _need_skip(x: Value, skip: Value) -> None:
    # Given a larger skip, the kernel silently keeps the shape of x.
    need(shape(x) == shape(skip), "the residual's two summands may differ in shape")


class FuseSkipRmsNormalization(
    Fusion,
    name="ort.fuse_skip_rms_normalization",
    needs=["recognize_rms_normalization"],
    improves="memory",
):
    """Use SkipSimplifiedLayerNormalization for a residual sum and its RMS normalization."""

    @rule(f"{_SUM}\ntotal, {_RMS_NORM}(total, gamma, axis=axis, epsilon=epsilon)", rounds=True)
    def skip(
        self,
        op: Builder,
        x: Value,
        bias: Const | None,
        skip: Value,
        gamma: Const,
        axis: int | None,
        epsilon: float,
    ) -> tuple[Value, Value]:
        """RMSNormalization(x + bias + skip) → SkipSimplifiedLayerNormalization(x, skip, bias)"""
        _need_rows(x, axis, gamma, bias)
        need(gamma.dtype == dtype(x), "RMSNormalization's scale has another type")
        _need_skip(x, skip)
        y, _, _, total = op.call(
            ort.SkipSimplifiedLayerNormalization, x, skip, gamma, bias, epsilon=epsilon, outputs=4
        )
        return total, y


class FuseSkipLayerNormalization(
    Fusion,
    name="ort.fuse_skip_layer_normalization",
    needs=["recognize_layer_normalization"],
    after=["ort.fuse_embed_layer_normalization"],
    improves="memory",
):
    """Use SkipLayerNormalization for a residual sum and its normalization.

    The target leaves it out: on a CPU the kernel is slower than Add and LayerNormalization.
    """

    @rule(
        f"{_SUM}\ntotal, {_LAYER_NORM}(total, gamma, beta, axis=axis, epsilon=epsilon)", rounds=True
    )
    def skip(
        self,
        op: Builder,
        x: Value,
        bias: Const | None,
        skip: Value,
        gamma: Const,
        beta: Const | None,
        axis: int | None,
        epsilon: float,
    ) -> tuple[Value, Value]:
        """LayerNormalization(x + bias + skip) → SkipLayerNormalization(x, skip, bias)"""
        _need_rows(x, axis, gamma, beta, bias)
        _need_skip(x, skip)
        y, _, _, total = op.call(
            ort.SkipLayerNormalization, x, skip, gamma, beta, bias, epsilon=epsilon, outputs=4
        )
        return total, y


class DropUnusedStatistics(
    Pass,
    name="ort.drop_unused_statistics",
    stage="finish",
    before=["*"],
    kind="nop",
    improves="compute",
):
    """Leave out the mean and the deviation that a skip normalization would store."""

    def run(self, model: ir.Model, context: Context) -> int:
        unused = [
            value
            for node in context.nodes()
            if node.domain == DOMAIN and node.op_type in _SKIP_NORMALIZATIONS
            for value in node.outputs[1:3]
            if value.name and not value.uses() and not context.is_exposed(value)
        ]
        for value in unused:
            value.name, value.type, value.shape = "", None, None
        return len(unused)


class FuseEmbedLayerNormalization(
    Fusion,
    name="ort.fuse_embed_layer_normalization",
    needs=["recognize_layer_normalization"],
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
        """,
        rounds=True,
    )
    def embeddings(
        self,
        op: Builder,
        total: Value,
        words: Const,
        ids: Value,
        segments: Const | None,
        segment_ids: Value | None,
        positions: Const,
        position_ids: Value,
        gamma: Const,
        beta: Const,
        axis: int | None,
        epsilon: float,
    ) -> Value:
        """LayerNormalization(a sum of Gathers) → EmbedLayerNormalization(ids, tables)"""
        _need_rows(total, axis, gamma, beta)
        batch, length, _ = shape(total)
        tables = [table for table in (words, positions, segments) if table]
        need(
            all(t.shape[1:] == gamma.shape for t in tables),
            "the rows of a Gather's table are not of the hidden size",
        )
        need(
            shape(ids) == shape(segment_ids or ids) == (batch, length),
            "Gather's ids are not [batch, sequence]",
        )
        if shape(position_ids) not in ((batch, length), (1, length)):
            position_ids = op.Expand(position_ids, op.Shape(ids))
        ids, position_ids = _rows(op, ids, words), _rows(op, position_ids, positions)
        if segments is not None and segment_ids is not None:
            segment_ids = _rows(op, segment_ids, segments)
        inputs = ids, segment_ids, words, positions, segments, gamma, beta, None, position_ids
        y, _ = op.call(ort.EmbedLayerNormalization, *inputs, epsilon=epsilon)
        return y


def _rows(op: Builder, ids: Value, table: Const) -> Value:
    """The kernel takes only int32, and unlike Gather does not count from the back."""
    span = fact(ids).span
    if span is None or span[0] < 0:
        ids = op.Mod(ids, table.shape[0])
    return op.Cast(ids, to=ir.DataType.INT32)
