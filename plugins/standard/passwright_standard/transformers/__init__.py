"""Attention, rotary embeddings and normalizations, recognized once for every pack."""
