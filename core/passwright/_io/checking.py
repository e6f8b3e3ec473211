"""Whether a model is valid, without a runtime and without reading its weights."""

from __future__ import annotations

from collections.abc import Collection

import onnx
import onnx_ir as ir

from passwright._io import protos
from passwright._io.saving import may_be_external
from passwright._ir import validation, walk
from passwright._support.errors import ModelError, one_line
from passwright._tensors.lazy import Tensor, is_kind

STRUCTURE, CHECKER, INFERENCE = "structure", "ONNX's checker", "ONNX's shape inference"
ALL_CHECKS = (STRUCTURE, CHECKER, INFERENCE)
_MAX_INFERRED_NODES, _MAX_CALL_DEPTH = 1_000_000, 100
# pybind11 and nanobind turn the standard exceptions of ONNX's C++ into these.
_OBJECTIONS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    IndexError,
    RuntimeError,
)


def problems_with(model: ir.Model, checks: Collection[str] = ALL_CHECKS) -> dict[str, str]:
    """The checks that the model fails, each with its objection."""
    try:
        if disorder := next(filter(None, map(validation.disorder, walk.roots(model))), None):
            return dict.fromkeys(checks, disorder)
        if CHECKER not in checks and INFERENCE not in checks:
            return {}
        data = protos.to_proto(model, _elsewhere).SerializeToString()
    except ModelError as error:
        return dict.fromkeys(checks, one_line(error))
    problems: dict[str, str] = {}
    for check in (CHECKER, INFERENCE):
        try:
            if check == CHECKER and check in checks:
                onnx.checker.check_model(data)
            elif check in checks and _is_within_reach(model):
                onnx.shape_inference.infer_shapes(data, check_type=True, strict_mode=True)
        except _OBJECTIONS as error:
            problems[check] = one_line(error)
    return problems


def problem_with(model: ir.Model, checks: Collection[str] = ALL_CHECKS) -> str | None:
    """The first objection of these checks."""
    return next(iter(problems_with(model, checks).values()), None)


def passed_checks(model: ir.Model) -> list[str]:
    """A result is held only to the checks that its input passes."""
    failed = problems_with(model)
    return [check for check in ALL_CHECKS if check not in failed]


def _is_within_reach(model: ir.Model) -> bool:
    """ONNX infers a function anew for each call, and recurses on the C stack to do so."""
    inferred: dict[object, int] = {}
    depths: dict[object, int] = {}
    for graph, key in [
        *((each.graph, each.identifier()) for each in validation.callees_first(model)),
        (model.graph, None),
    ]:
        calls = (
            [node.op_identifier() for node in walk.nodes_under(graph)] if model.functions else []
        )
        inferred[key] = sum(inferred.get(call, 1) for call in calls)
        depths[key] = 1 + max((depths.get(call, 0) for call in calls), default=0)
    return inferred[None] <= _MAX_INFERRED_NODES and depths[None] <= _MAX_CALL_DEPTH


def _elsewhere(tensor: Tensor) -> protos.Place | None:
    # The checker does not look for a file whose location starts with "#".
    is_elsewhere = may_be_external(tensor) or is_kind(tensor, ir.ExternalTensor)
    return ("#weights", 0, tensor.nbytes) if is_elsewhere else None
