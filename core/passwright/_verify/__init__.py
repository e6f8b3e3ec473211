"""Checks that can fail: comparing models, finding a bad rewrite, explaining a miss."""
