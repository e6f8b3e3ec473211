"""Passes: their record, their base classes, and what they are given as they run."""
