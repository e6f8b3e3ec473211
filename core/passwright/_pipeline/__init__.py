"""Choosing, ordering and running passes."""
