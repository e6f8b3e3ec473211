"""The nodes that stand for a quantized layer."""
