"""The assumption that targets may make."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass


class AssumeNonempty(Pass, name="assume_nonempty", stage="prepare", after=["*"], kind="immutable"):
    """Let later passes assume that no input has an empty dimension.

    The model's state is spared: a key/value cache starts empty.
    """

    always: Annotated[bool, "Also for a model that cannot hold attention"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        if not (self.always or _may_hold_attention(context)):
            return 0
        inputs = {value.name: value for value in model.graph.inputs}
        context.assume_nonempty(sparing=[(inputs[each.input], each.axis) for each in context.state])
        return 0


def _may_hold_attention(context: Context) -> bool:
    """Attention is not recognized yet, so any model with its two operators counts."""
    operators = {node.op_type for node in context.nodes()}
    is_fused = any(name.endswith("Attention") for name in operators)  # as in a second run
    return is_fused or {"MatMul", "Softmax"} <= operators
