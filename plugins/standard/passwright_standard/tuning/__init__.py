"""Passes that suit one runtime, and so are not in the default pipeline."""
