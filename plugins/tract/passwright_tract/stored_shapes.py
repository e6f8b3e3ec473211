"""Stored shapes that tract takes for contradictions."""

import onnx_ir as ir

from passwright import Context, Pass


class DropSizeNames(Pass, name="tract.drop_size_names", stage="finish", after=["infer_shapes"]):
    """Drop the stored shapes of inner values that are not fixed.

    Once tract is given the inputs' sizes, it refuses a model that calls one of them by a name.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        inner = {value for node in context.nodes() for value in node.outputs}
        dynamic = [v for v in inner - {*model.graph.outputs} if v.shape and v.shape.is_dynamic()]
        for value in dynamic:
            value.shape = None
        return len(dynamic)
