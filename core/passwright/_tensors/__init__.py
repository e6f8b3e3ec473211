"""Tensors whose data stays in a file, or is computed when it is read."""
