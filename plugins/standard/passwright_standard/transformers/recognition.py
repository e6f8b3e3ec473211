"""What the passes that recognize an intermediate operator have in common."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, RulePass, Value, dtype, fact, need, shape

UNRECOGNIZED = "passwright.before_recognition"  # a graph attribute: a copy of the model


class Recognition(RulePass, stage="fuse", before=["*"], kind="fuse"):
    def run(self, model: ir.Model, context: Context) -> int:
        if UNRECOGNIZED not in context.graph_attrs:
            context.graph_attrs[UNRECOGNIZED] = model.clone()
        return super().run(model, context)


def need_single(x: Value) -> None:
    # In half precision a mask's minimum overflows when a score is added, and kernels differ there.
    need(dtype(x) == np.float32, "it is not in single precision")


def size_of(op: Builder, x: Value, axis: int) -> Value:
    """One size as a list, read from a graph input if possible, so that `x` can be fused away."""
    size = shape(x)[axis]
    if isinstance(size, int):
        return op.constant([size])
    for source in x.graph.inputs if x.graph is not None else ():
        if size in (sizes := fact(source).shape or ()):
            return op.Gather(op.Shape(source), [sizes.index(size)])
    return op.Gather(op.Shape(x), [axis])
