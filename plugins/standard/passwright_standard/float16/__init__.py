"""Changing the precision in which a model computes."""
