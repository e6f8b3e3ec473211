"""The single steps that `onnxscript.optimizer` offers beside `optimize`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import onnx
import onnx_ir as ir

from passwright._api.building import build_pipeline
from passwright._api.optimizer import FOLDING, ShouldFold, adjusted, folding_limits
from passwright._folding.evaluation import FOLDED_FROM_KEY
from passwright._io import protos
from passwright._ir import walk
from passwright._ir.const import constant_node_tensor
from passwright._passes.results import PassResult
from passwright._support.argument_checks import IR_MODEL, MODEL, accepts
from passwright._tensors.lazy import dims_of


def _in_place(
    model: ir.Model | onnx.ModelProto, run: Callable[[ir.Model], PassResult]
) -> PassResult:
    if isinstance(model, ir.Model):
        return run(model)
    result = run(protos.from_proto(model))
    model.CopyFrom(protos.to_proto(result.model))
    return result


@accepts(model=MODEL)
def inline(model: ir.Model) -> None:
    """Inline every call of a function, in place."""
    _in_place(model, build_pipeline(passes=["inline_functions", "remove_unused_functions"]).call)


@accepts(model=MODEL)
def remove_unused_nodes(model: ir.Model | onnx.ModelProto) -> None:
    """Remove the nodes and initializers that no output needs, in place."""
    _in_place(
        model, build_pipeline(passes=["eliminate_deadend", "eliminate_unused_initializer"]).call
    )


@accepts(model=MODEL)
def remove_unused_functions(model: ir.Model | onnx.ModelProto) -> None:
    """Remove the functions that are never called, in place."""
    _in_place(model, build_pipeline(passes=["remove_unused_functions"]).call)


@dataclasses.dataclass
class FoldConstantsResult(PassResult):
    """True if the model changed. Symbolic values are applied at once, so the map is empty."""

    symbolic_value_map: dict[ir.Value, Any] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.modified


@accepts(model=MODEL, **FOLDING)
def fold_constants(
    model: ir.Model | onnx.ModelProto,
    *,
    onnx_shape_inference: bool = False,
    input_size_limit: int | None = None,
    output_size_limit: int | None = None,
    should_fold: ShouldFold | None = None,
) -> FoldConstantsResult:
    """Fold constants, known sizes and decided branches, in place."""
    passes = [
        "fold_constants",
        "eliminate_shape_op",
        "eliminate_if_with_const_cond",
        "eliminate_identity",
    ]
    pipeline = adjusted(
        build_pipeline(passes=[*passes, "eliminate_nop_cast", "infer_shapes"]),
        folding_limits(input_size_limit, output_size_limit, should_fold),
        inline=None,
        annotate=onnx_shape_inference,
    )

    def run(working: ir.Model) -> PassResult:
        result = pipeline.call(working)
        for value in (v for graph in walk.graphs(working) for v in walk.values_of(graph)):
            if sources := value.meta.get(FOLDED_FROM_KEY):
                value.metadata_props[FOLDED_FROM_KEY] = repr(sorted(sources))
        return result

    result = _in_place(model, run)
    return FoldConstantsResult(result.model, result.modified, result.count)


@accepts(model=IR_MODEL, **FOLDING)
def fold_constants_ir(model: ir.Model, **keywords: Any) -> FoldConstantsResult:
    """`fold_constants`, for an `ir.Model`."""
    return fold_constants(model, **keywords)


def basic_constant_propagation(nodes: Iterable[ir.Node]) -> None:
    """Set `const_value`, type and shape on the results of Constant nodes."""
    for node in nodes:
        tensor = constant_node_tensor(node)
        if tensor is None and (node.domain, node.op_type) == ("", "Constant"):
            text = node.attributes.get("value_string") or node.attributes.get("value_strings")
            tensor = None if text is None or text.is_ref() else _strings(text.value)
        if tensor is not None:
            [value] = node.outputs
            value.const_value, value.type = tensor, ir.TensorType(tensor.dtype)
            value.shape = ir.Shape(dims_of(tensor))


def _strings(text: str | tuple[str, ...]) -> ir.TensorProtocol:
    items, shape = ([text], []) if isinstance(text, str) else (text, [len(text)])
    return ir.StringTensor([item.encode() for item in items], shape=ir.Shape(shape))
