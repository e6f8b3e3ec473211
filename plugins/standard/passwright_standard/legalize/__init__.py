"""Rewriting the nodes that a target cannot run into nodes that it can."""
