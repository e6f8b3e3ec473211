"""The assumption that targets may make."""

from collections.abc import Iterator
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Value

_COPIES = ("Identity", "Cast", "CastLike")


class AssumeNonempty(Pass, name="assume_nonempty", stage="prepare", after=["*"], kind="immutable"):
    """Let later passes assume that no input has an empty dimension.

    An axis along which the model appends to an input is spared: a key/value cache starts empty.
    """

    always: Annotated[bool, "Also for a model that cannot hold attention"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        if not (self.always or _may_hold_attention(context)):
            return 0
        caches = [
            (value, axis % len(value.shape))
            for value in model.graph.inputs
            if value.shape
            for axis in _joined_axes(context, value)
        ]
        context.assume_nonempty(sparing=caches)
        return 0


def _may_hold_attention(context: Context) -> bool:
    """Attention is not recognized yet, so any model with its two operators counts."""
    operators = {node.op_type for node in context.nodes()}
    is_fused = any(name.endswith("Attention") for name in operators)  # as in a second run
    return is_fused or {"MatMul", "Softmax"} <= operators


def _joined_axes(context: Context, value: Value) -> Iterator[int]:
    pending = [value]
    while pending:
        for node in pending.pop().consumers():
            if node.op_type in _COPIES:
                pending += node.outputs
            elif node.op_type == "Concat" and (axis := context.attr(node, "axis")) is not None:
                yield axis
