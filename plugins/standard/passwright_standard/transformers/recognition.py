"""What the passes that recognize an intermediate operator have in common."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, RulePass, Trait, Value, dtype, fact, need, shape, traits
from passwright_standard.transformers.naming import ORIGINAL_NAMES, OriginalNames


class Recognition(RulePass, stage="fuse", before=["*"], kind="fuse"):
    """Notes the model's names first, for `restore_intermediates`."""

    def run(self, model: ir.Model, context: Context) -> int:
        if ORIGINAL_NAMES not in context.graph_attrs:
            context.graph_attrs[ORIGINAL_NAMES] = OriginalNames(context)
        return super().run(model, context)


def need_float32(x: Value, what: str) -> None:
    # In float16 a mask's minimum overflows when a score is added, and kernels differ there.
    need(dtype(x) == np.float32, f"{what} is not in float32")


def size_of(op: Builder, x: Value, axis: int) -> Value:
    """One size as a list, read as early in the graph as possible, so that `x` can be fused away."""
    size = shape(x)[axis]
    if isinstance(size, int):
        return op.constant([size])
    for source in x.graph.inputs if x.graph is not None else ():
        if size in (sizes := fact(source).shape or ()):
            return op.Gather(op.Shape(source), [sizes.index(size)])
    while (node := x.producer()) and Trait.MOVES_DATA in traits(node) and node.inputs[0]:
        if node.inputs[0].is_graph_output() or size not in (fact(node.inputs[0]).shape or ()):
            break
        x = node.inputs[0]
    return op.Gather(op.Shape(x), [shape(x).index(size)])
