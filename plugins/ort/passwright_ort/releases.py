"""The oldest release of onnxruntime that runs what this pack writes."""

import onnx_ir as ir

from passwright import Context, Pass
from passwright_ort.fusion import DOMAIN

_QUERY_SEQLENS = 16  # among the inputs of GroupQueryAttention


class NoteRelease(Pass, name="ort.note_release", stage="finish", kind="immutable"):
    """Say which onnxruntime the result needs."""

    def run(self, model: ir.Model, context: Context) -> int:
        if minors := [_minor_release(node) for node in context.nodes() if node.domain == DOMAIN]:
            context.note(f"the fusions of the target ort need onnxruntime 1.{max(minors)} or later")
        return 0


def _minor_release(node: ir.Node) -> int:
    if node.op_type != "GroupQueryAttention":
        return 23
    if len(node.inputs) > _QUERY_SEQLENS:
        return 32
    return 30 if "causal" in node.attributes else 23
