"""Whether a model is still valid after a pass."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from passwright._io import protos
from passwright._ir import validation, walk
from passwright._support.errors import ModelError, one_line
from passwright._tensors.lazy import STREAMED_BYTES, Tensor


def problem_with(model: ir.Model, *, thorough: bool = True) -> str | None:
    """What is wrong with the graph's structure, or, if `thorough`, by ONNX's full checker."""
    try:
        problem = next(filter(None, map(validation.disorder, walk.roots(model))), None)
        if thorough and problem is None:
            onnx.checker.check_model(protos.to_proto(model, _elsewhere), full_check=True)
    except (
        ModelError,
        ir.serde.SerdeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        return one_line(error)
    return problem


def _elsewhere(tensor: Tensor) -> protos.Place | None:
    # The checker does not look for a file whose location starts with "#".
    is_large = tensor.dtype != ir.DataType.STRING and tensor.nbytes >= STREAMED_BYTES
    return ("#weights", 0, tensor.nbytes) if is_large else None
