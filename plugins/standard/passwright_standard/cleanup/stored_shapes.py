"""The types and shapes that a model states for its inner values."""

from typing import Annotated

import onnx
import onnx_ir as ir

from passwright import Context, Dim, Pass, Value
from passwright_standard.interface.declared_shapes import declare_ranks_of_cuts


class InferShapes(Pass, name="infer_shapes", stage="finish", after=["*"], complete=True):
    """Correct the stored shapes of inner values, which may be stale, from the analysis."""

    everywhere: Annotated[bool, "Store all that is known, also where nothing was stored"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        declare_ranks_of_cuts(model.graph, context)
        input_names = {name for value in model.graph.inputs for name in _names(value)}
        count = 0
        for node in context.nodes(model.graph):
            # An unknown operator's annotation is all that is known about it.
            if not (onnx.defs.has(node.op_type, node.domain) or context.is_declared(node)):
                count += sum(_drop_doubted_numbers(context, value) for value in node.outputs)
                continue
            for value in node.outputs:
                is_stated = isinstance(value.type, ir.TensorType)
                if value.is_graph_output() or not (is_stated or (self.everywhere and value.name)):
                    continue
                # New names would have onnxruntime plan its buffers otherwise, and no better.
                names = input_names if self.everywhere else input_names & _names(value)
                count += _restate(context, value, names)
        return count


def _names(value: Value) -> set[str | None]:
    return {dim.value for dim in value.shape or () if not isinstance(dim, int)}


def _drop_doubted_numbers(context: Context, value: Value) -> bool:
    """The evidence against a stale size is in its neighbours' shapes, which are corrected now."""
    stored, sizes = value.shape, context.fact(value).shape
    if value.is_graph_output() or stored is None or sizes is None or len(stored) != len(sizes):
        return False
    doubted = [isinstance(dim, int) and 0 <= dim != size for dim, size in zip(stored, sizes)]
    if any(doubted):
        value.shape = ir.Shape([None if doubt else dim for dim, doubt in zip(stored, doubted)])
    return any(doubted)


def _stated(size: Dim, names: set[str | None]) -> int | str | None:
    if isinstance(size, int):
        return size
    return str(size) if str(size) in names else None


def _restate(context: Context, value: Value, names: set[str | None]) -> bool:
    dtype, sizes, _, _ = context.fact(value)
    shape = None if sizes is None else ir.Shape([_stated(size, names) for size in sizes])
    if dtype is None or (value.dtype, value.shape) == (dtype, shape):
        return False
    value.type, value.shape = ir.TensorType(dtype), shape
    return True
