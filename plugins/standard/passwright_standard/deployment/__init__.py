"""What deployment asks for: other opsets, fixed shapes, cuts and half precision."""

import passwright


def register(registry: passwright.PassRegistry) -> None:
    """Add this folder's passes."""
