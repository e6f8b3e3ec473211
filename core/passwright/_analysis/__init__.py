"""Analyses of a model: rounding, branches that must fail, and custom operators."""
