"""The assumption that targets may make."""

import onnx_ir as ir

from passwright import Context, Pass


class AssumeNonempty(Pass, name="assume_nonempty", stage="prepare", after=["*"], kind="immutable"):
    """Let later passes assume that no input has an empty dimension.

    A model that appends to an input is exempt, since a key/value cache starts out empty.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        readers = (node for value in model.graph.inputs for node in value.consumers())
        if not any(node.op_type == "Concat" for node in readers):
            context.assume_nonempty()
        return 0
