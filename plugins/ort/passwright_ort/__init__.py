"""Transformer fusions for ONNX Runtime: `passwright optimize IN -o OUT --target ort`."""

import passwright
from passwright_ort import (
    activations,
    attention,
    attention_inputs,
    cached_attention,
    in_place,
    matmul,
    normalization,
    operators,
    opset,
    releases,
)

PASSWRIGHT_API = 1

# Passes of the standard pack that the default pipeline leaves out.
_STANDARD = [
    "fuse_consecutive_unsqueezes",
    "fuse_rms_normalization",
    "sum_residuals",
    "assume_nonempty",
    "recognize_attention",
    "recognize_rotary_embedding",
    "recognize_layer_normalization",
    "recognize_rms_normalization",
    "recognize_gelu",
    "skip_unread_padding",
]
_IN_TARGET = [
    opset.RaiseOpset,
    attention.FuseRotaryEmbedding,
    cached_attention.FuseCachedAttention,
    in_place.UpdateCacheInPlace,
    attention_inputs.FuseAttentionInputs,
    attention.FuseAttention,
    normalization.FuseSkipRmsNormalization,
    activations.FuseGelu,
    activations.FuseQuickGelu,
    matmul.FuseIntegerMatmul,
    matmul.FuseMatmul,
    normalization.DropUnusedStatistics,
    releases.NoteRelease,
]
_ON_REQUEST = [normalization.FuseEmbedLayerNormalization, normalization.FuseSkipLayerNormalization]


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    fusions = [registry.add(each).name for each in _IN_TARGET]
    for each in _ON_REQUEST:
        registry.add(each)
    doc = "ONNX Runtime's own operators for transformers"
    passes, settings = [*_STANDARD, *fusions], {"recognize_attention.float16": True}
    registry.add_target(passwright.Target("ort", doc, passes, settings=settings, portability={}))


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return operators.OPERATORS
