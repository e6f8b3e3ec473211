"""Attention, rotary embeddings and normalizations, recognized once for every pack."""

import passwright
from passwright_standard.transformers.attention import RecognizeAttention
from passwright_standard.transformers.elementwise import (
    RecognizeGelu,
    RecognizeLayerNormalization,
    RecognizeRmsNormalization,
)
from passwright_standard.transformers.expansion import RestoreIntermediates
from passwright_standard.transformers.nonempty import AssumeNonempty
from passwright_standard.transformers.operators import OPERATORS
from passwright_standard.transformers.rotary import RecognizeRotaryEmbedding
from passwright_standard.transformers.to_onnx import FuseAttention, FuseRotaryEmbedding

__all__ = ["OPERATORS", "OPSET_PASSES", "register"]

# What `--opset` turns on beside the conversion.
OPSET_PASSES = [
    "assume_nonempty",
    "recognize_attention",
    "recognize_rotary_embedding",
    "fuse_attention",
    "fuse_rotary_embedding",
]


def register(registry: passwright.PassRegistry) -> None:
    """Add this folder's passes."""
    for each in (
        AssumeNonempty, RecognizeAttention, RecognizeGelu, RecognizeLayerNormalization,
        RecognizeRmsNormalization, RecognizeRotaryEmbedding, FuseAttention, FuseRotaryEmbedding,
        RestoreIntermediates,
    ):  # fmt: skip
        registry.add(each)
