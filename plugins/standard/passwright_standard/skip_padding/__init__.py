"""Sparing an encoder the work on the tokens that its attention mask hides."""
