"""What deployment asks for: other opsets, fixed shapes, cuts and half precision."""

import passwright
from passwright_standard import onnxoptimizer_names
from passwright_standard.embed_bodies import EmbedOperatorBodies
from passwright_standard.float16.conversion import ConvertToFloat16
from passwright_standard.interface.cutting import CutGraph
from passwright_standard.interface.freezing import FreezeInitializers, SuggestFreezing
from passwright_standard.interface.keeping import KeepValues
from passwright_standard.interface.pinning import PinShapes
from passwright_standard.opset.conversion import ConvertOpset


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
    for name, message in onnxoptimizer_names.ONNXOPTIMIZER.items():
        registry.add_hint(name, message)
