"""`optimize` and its siblings, with the signatures of `onnxscript.optimizer`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from passwright._analysis.evaluation import FOLDED_FROM_KEY
from passwright._api.choices import build_pipeline
from passwright._api.job import Job, VerificationError
from passwright._errors import UsageError
from passwright._model import protos, walk
from passwright._model.const import constant_node_tensor
from passwright._model.tensors import dims_of
from passwright._passes.base import PassResult
from passwright._pipeline.pipeline import Pipeline

_Model = TypeVar("_Model", ir.Model, onnx.ModelProto)
ShouldFold = Callable[[ir.Node], bool | None]


def optimize(
    model: _Model,
    num_iterations: int | None = None,
    *,
    onnx_shape_inference: bool | None = None,
    stop_if_no_change: bool = True,
    input_size_limit: int | None = None,
    output_size_limit: int | None = None,
    should_fold: ShouldFold | None = None,
    inline: bool | None = None,
    **keywords: Any,
) -> _Model:
    """Optimize an `ir.Model` in place, or return a new `ModelProto`.

    By default the pipeline runs to a fixed point, and folds and inlines wherever the file does not
    grow. It also takes the keywords of `build_pipeline`; `verify` with those of that function;
    and `check_each`, `instruments`, `dump_dir`, `graph_attrs` and `report`.
    """
    if not isinstance(model, ir.Model | onnx.ModelProto):
        raise UsageError(
            f"optimize takes an ir.Model or a ModelProto, not a {type(model).__name__}; "
            "for files, use optimize_file"
        )
    job = Job.take_from(keywords)
    pipeline = build_pipeline(**keywords)
    if num_iterations is not None:
        pipeline.steps, pipeline.early_stop = num_iterations, stop_if_no_change
    limits = _limits(input_size_limit, output_size_limit, should_fold)
    pipeline = _adjusted(pipeline, limits, inline=inline, annotate=onnx_shape_inference)
    working = model if isinstance(model, ir.Model) else protos.from_proto(model)
    report, verification = job.run(working, pipeline)
    job.write_report(report)
    if verification is not None and not verification:
        raise VerificationError(verification)
    return model if isinstance(model, ir.Model) else protos.to_proto(working)


def _limits(inputs: int | None, outputs: int | None, choice: ShouldFold | None) -> dict[str, Any]:
    given = {"input_size_limit": inputs, "output_size_limit": outputs, "should_fold": choice}
    return {f"fold_constants.{key}": v for key, v in given.items() if v is not None}


def _adjusted(
    pipeline: Pipeline, settings: Mapping[str, Any], *, inline: bool | None, annotate: bool | None
) -> Pipeline:
    wishes = {"inline_functions.may_grow": inline, "infer_shapes.everywhere": annotate}
    settings = {**settings, **{key: True for key, wish in wishes.items() if wish}}
    return build_pipeline(
        pipeline=pipeline,
        skip=[key.partition(".")[0] for key, wish in wishes.items() if wish is False],
        settings={key: v for key, v in settings.items() if key.partition(".")[0] in pipeline},
    )


def optimize_ir(model: ir.Model, num_iterations: int | None = None, **keywords: Any) -> None:
    """`optimize`, in place."""
    optimize(model, num_iterations, **keywords)


def _in_place(
    model: ir.Model | onnx.ModelProto, run: Callable[[ir.Model], PassResult]
) -> PassResult:
    if isinstance(model, ir.Model):
        return run(model)
    result = run(protos.from_proto(model))
    model.CopyFrom(protos.to_proto(result.model))
    return result


def inline(model: ir.Model) -> None:
    """Inline every call of a function, in place."""
    _in_place(model, build_pipeline(passes=["inline_functions", "remove_unused_functions"]).call)


def remove_unused_nodes(model: ir.Model | onnx.ModelProto) -> None:
    """Remove the nodes and initializers that no output needs, in place."""
    _in_place(
        model, build_pipeline(passes=["eliminate_deadend", "eliminate_unused_initializer"]).call
    )


def remove_unused_functions(model: ir.Model | onnx.ModelProto) -> None:
    """Remove the functions that are never called, in place."""
    _in_place(model, build_pipeline(passes=["remove_unused_functions"]).call)


@dataclasses.dataclass
class FoldConstantsResult(PassResult):
    """True if the model changed. Symbolic values are applied at once, so the map is empty."""

    symbolic_value_map: dict[ir.Value, Any] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.modified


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
    pipeline = _adjusted(
        build_pipeline(passes=[*passes, "eliminate_nop_cast", "infer_shapes"]),
        _limits(input_size_limit, output_size_limit, should_fold),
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
