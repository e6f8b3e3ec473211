"""The types and shapes that a model states for its inner values."""

from typing import Annotated

import onnx
import onnx_ir as ir

from passwright import Context, Pass


class InferShapes(Pass, name="infer_shapes", stage="finish", after=["*"], complete=True):
    """Restate the stored shapes of inner values, which may be stale, from the analysis."""

    everywhere: Annotated[bool, "Also annotate values that had no annotation"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        names = {
            dim.value
            for v in model.graph.inputs
            for dim in v.shape or ()
            if not isinstance(dim, int)
        }
        count = 0
        for node in context.nodes(model.graph):
            # An unknown operator's annotation is all that is known about it.
            if not (onnx.defs.has(node.op_type, node.domain) or context.is_declared(node)):
                continue
            for value in node.outputs:
                is_stated = isinstance(value.type, ir.TensorType)
                if value.is_graph_output() or not (is_stated or (self.everywhere and value.name)):
                    continue
                dtype, sizes, _, _ = context.fact(value)
                if dtype is None:
                    continue
                shape = (
                    None
                    if sizes is None
                    else ir.Shape(
                        [
                            n if isinstance(n, int) else str(n) if str(n) in names else None
                            for n in sizes
                        ]
                    )
                )
                if (value.dtype, value.shape) != (dtype, shape):
                    value.type, value.shape = ir.TensorType(dtype), shape
                    count += 1
        return count
