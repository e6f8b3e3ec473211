"""How much of the chip's memory the fused convolutions need."""

import onnx_ir as ir

from passwright import Context, Pass
from passwright_npu_example.operators import ConvActivation

WEIGHT_BYTES = "npu.weight_bytes"


class MeasureWeights(Pass, name="npu.measure_weights", kind="immutable", stage="lower"):
    """Put the size of each fused layer's weights in the graph attribute `npu.weight_bytes`."""

    def run(self, model: ir.Model, context: Context) -> int:
        fused = [node for node in context.nodes() if node.domain == ConvActivation.domain]
        weights = [context.const(node.inputs[1]) for node in fused]
        context.graph_attrs[WEIGHT_BYTES] = [each.nbytes for each in weights if each]
        return 0


def report_memory(model: ir.Model, context: Context) -> int:
    """Say how much on-chip memory the model needs."""
    if sizes := context.graph_attrs[WEIGHT_BYTES]:
        context.note(f"the largest weights take {max(sizes)} bytes on the chip")
    return 0
