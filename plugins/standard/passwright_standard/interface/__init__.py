"""Passes that change what a model takes and gives."""
