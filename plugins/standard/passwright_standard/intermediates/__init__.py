"""Attention, rotary embeddings and normalizations, recognized once for every pack."""

import passwright

OPERATORS: list[passwright.Operator] = []
OPSET_PASSES: list[str] = []  # what `--opset` turns on beside the conversion


def register(registry: passwright.PassRegistry) -> None:
    """Add this folder's passes."""
