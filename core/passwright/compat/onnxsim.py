"""onnxsim's function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from passwright._api.building import build_pipeline
from passwright._api.job import Job
from passwright._api.options import OptimizeOptions, PipelineOptions
from passwright._api.verification_error import VerificationError
from passwright._io.protos import to_proto
from passwright._io.saving import save
from passwright._pipeline.pipeline import plan_of
from passwright._support.errors import UsageError, suggest
from passwright.compat._calls import VERSION, Model, opened, refuse_others
from passwright.compat.onnxoptimizer import pass_names

__all__ = ["simplify"]
__version__ = VERSION

Shapes = Mapping[str | None, Sequence[int]]  # None stands for the only input

_HARMLESS: dict[str, Any] = {"import_custom_schemas": Any, "initializers_as_constants": (True,)}
_HARMLESS |= {"input_fill": ("random",), "gemm_fusion_backend": ("ort_cpu",)}


def simplify(
    model: Model,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | None = None,
    mutable_initializer: bool = False,
    *,
    input_shapes: Shapes | None = None,
    inline_functions: bool = False,
    target_opset_version: int | None = None,
    output_path: str | None = None,
    **others: Any,
) -> tuple[onnx.ModelProto, bool]:
    """The simplified model, and False if a `check_n` above 0 could not show it to be equal.

    Subgraphs are always simplified, and no tensor is folded that would make the file larger.
    """
    refuse_others("simplify", others, _HARMLESS)
    working = opened("simplify", model)
    if input_shapes and dynamic_input_shape:  # as older releases had it
        test_input_shapes, input_shapes = input_shapes, None
    skip = {
        "fuse_bn_into_conv": skip_fuse_bn,
        "fold_constants": skip_constant_folding,
        "infer_shapes": skip_shape_inference,
    }
    skipped = [name for name, is_skipped in skip.items() if is_skipped]
    choices: PipelineOptions = {
        "skip": [*skipped, *pass_names(skipped_optimizers or ())],
        "add": [] if mutable_initializer else ["freeze_initializers"],
        "input_shapes": _by_name(overwrite_input_shapes or input_shapes or {}),
        "outputs": _outputs_without(working, unused_output or ()),
        "opset": target_opset_version,
        "settings": {"inline_functions.may_grow": True} if inline_functions else {},
    }
    if not perform_optimization:
        folding = ("fold_constants", "eliminate_shape_op", "eliminate_unused_initializer")
        choices["passes"] = [name for name in folding if name not in skipped]
    checks: OptimizeOptions = {}
    if check_n:
        tested = {} if choices["input_shapes"] else _by_name(test_input_shapes or {})
        checks = {"verify": True, "dims": _sizes(working, tested)}
        checks["feeds"] = [input_data] if input_data else []
        checks["runtime_options"] = {"library": custom_lib} if custom_lib else {}
    try:
        _, verification = Job(plan_of(build_pipeline(**choices)), checks).run(working)
    except VerificationError:
        return to_proto(opened("simplify", model)), False  # the original, and never a wrong model
    if output_path:
        save(working, output_path)
    return to_proto(working), verification is None or bool(verification)


def _by_name(shapes: Shapes) -> dict[str, list[int]]:
    """A size of 0 leaves the model's own."""
    return {name or "": [size or -1 for size in shape] for name, shape in shapes.items()}


def _outputs_without(model: ir.Model, unused: Sequence[str]) -> list[str]:
    names = [value.name or "" for value in model.graph.outputs]
    for name in set(unused) - set(names):
        raise UsageError(f"the model has no output {name!r}{suggest(name, names)}")
    return [name for name in names if name not in unused] if unused else []


def _sizes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    fed = [value for value in model.graph.inputs if not value.is_initializer()]
    sizes = {}
    for value in fed:
        given = shapes.get(value.name or "", shapes.get("", ()) if len(fed) == 1 else ())
        for axis, (dim, size) in enumerate(zip(value.shape or (), given)):
            if not isinstance(dim, int) and size > 0:
                sizes[dim.value or f"{value.name}[{axis}]"] = size
    return sizes
