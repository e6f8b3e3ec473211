"""What deployment asks for: other opsets, fixed shapes, cuts and half precision."""

import passwright
from passwright_standard.deployment import hints
from passwright_standard.deployment.bodies import EmbedOperatorBodies
from passwright_standard.deployment.cutting import CutGraph
from passwright_standard.deployment.freezing import FreezeInitializers, SuggestFreezing
from passwright_standard.deployment.half.conversion import ConvertToFloat16
from passwright_standard.deployment.keeping import KeepValues
from passwright_standard.deployment.opsets.conversion import ConvertOpset
from passwright_standard.deployment.pinning import PinShapes


def register(registry: passwright.PassRegistry) -> None:
    """Add this folder's passes."""
    for each in (
        CutGraph,
        KeepValues,
        FreezeInitializers,
        PinShapes,
        ConvertOpset,
        ConvertToFloat16,
        EmbedOperatorBodies,
        SuggestFreezing,
    ):
        registry.add(each)
    for name, message in hints.ONNXOPTIMIZER.items():
        registry.add_hint(name, message)
