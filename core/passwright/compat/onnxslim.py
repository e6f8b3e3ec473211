"""onnxslim's function."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from passwright._api import optimizer, value_parsing
from passwright._api.building import build_pipeline
from passwright._api.options import OptimizeOptions
from passwright._io.protos import to_proto
from passwright._io.saving import save
from passwright._passes.base import info_of
from passwright._support.errors import UsageError, suggest
from passwright.compat._calls import VERSION, Model, opened, refuse_others

__all__ = ["slim"]
__version__ = VERSION

_PATTERNS = {
    "EliminationConcat": ["fuse_consecutive_concats"],
    "EliminationReshape": ["fuse_consecutive_reshapes"],
    "EliminationReshapeAs": ["eliminate_nop_reshape"],
    "EliminationSlice": ["fuse_consecutive_slices"],
    "EliminationTranspose": ["fuse_consecutive_transposes"],
    "EliminationTransposeAsReshape": ["fuse_consecutive_reshapes"],
    "EliminationTransposeViewTranspose": ["fuse_consecutive_transposes"],
    "EliminationUnsqueeze": ["fuse_consecutive_reshapes"],
    "FusionConcatReshape": ["fuse_concat_into_reshape"],
    "FusionConvAdd": ["fuse_add_bias_into_conv"],
    "FusionConvBN": ["fuse_bn_into_conv"],
    "FusionConvMul": ["fuse_mul_into_conv"],
    "FusionConvTransposeAdd": ["fuse_add_bias_into_conv"],
    "FusionConvTransposeBN": ["fuse_bn_into_conv"],
    "FusionConvTransposeMul": ["fuse_mul_into_conv"],
    "FusionGelu": ["fuse_gelu"],
    "FusionGemm": ["fuse_matmul_add_bias_into_gemm", "fuse_transpose_into_gemm"],
    "FusionGemmAdd": ["fuse_add_bias_into_conv", "fuse_matmul_add_bias_into_gemm"],
    "FusionGemmMul": ["fuse_mul_into_conv"],
    "FusionPadConv": ["fuse_pad_into_conv"],
    "FusionReduce": ["fuse_consecutive_reduce_unsqueeze"],
}
_OPTIMIZATIONS = {
    "constant_folding": ["fold_constants"],
    "dead_node_elimination": ["eliminate_deadend"],
    "subexpression_elimination": ["eliminate_common_subexpression"],
    "weight_tying": ["eliminate_duplicate_initializer"],
}
_TYPES: dict[str, OptimizeOptions] = {
    "fp16": {"float16": True, "settings": {"convert_to_float16.keep_io_types": False}},
    "fp32": {"float32": True},
}


def slim(
    model: Model,
    output_model: str | os.PathLike[str] | None = None,
    *,
    model_check: bool = False,
    input_shapes: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    dtype: str | None = None,
    no_shape_infer: bool = False,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    save_as_external_data: bool = False,
    **others: Any,
) -> onnx.ModelProto | None:
    """The slimmed model, or None if it is written to `output_model`. A failed check raises."""
    refuse_others("slim", others, {"verbose": Any})
    if dtype is not None and dtype not in _TYPES:
        raise UsageError(f"Passwright's slim cannot honour dtype={dtype!r}; it has fp16 and fp32")
    fusions = [each.name for each in build_pipeline() if info_of(each).declared.kind == "fuse"]
    skipped = [
        *_passes_for(skip_fusion_patterns or (), _PATTERNS),
        *_passes_for(skip_optimizations or (), {**_OPTIMIZATIONS, "graph_fusion": fusions}),
        *(["infer_shapes"] if no_shape_infer else []),
    ]
    working = optimizer.optimize(
        opened("slim", model),
        add="freeze_initializers",
        skip=skipped,
        input_shapes=value_parsing.shapes(list(input_shapes or ())),
        inputs=inputs or (),
        outputs=outputs or (),
        verify=model_check,
        **_TYPES.get(dtype or "", {}),  # type: ignore[misc]
    )
    if not output_model:
        return to_proto(working)
    save(working, output_model, external_data=save_as_external_data or None)
    return None


def _passes_for(names: Iterable[str], table: Mapping[str, Sequence[str]]) -> list[str]:
    for name in (names := [names] if isinstance(names, str) else list(names)):
        if name not in table:
            raise UsageError(f"Passwright's slim cannot skip {name!r}{suggest(name, table)}")
    return [own for name in names for own in table[name]]
