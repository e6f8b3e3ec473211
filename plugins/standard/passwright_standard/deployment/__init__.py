"""What deployment asks for: other opsets, fixed shapes, cuts and half precision."""

import passwright
from passwright_standard.deployment.opsets.conversion import ConvertOpset


def register(registry: passwright.PassRegistry) -> None:
    """Add this folder's passes."""
    registry.add(ConvertOpset)
