"""What the device cannot run, and so leaves to the CPU."""

import onnx_ir as ir

from passwright import Context, Pass, Value, fact, need
from passwright_npu_example.operators import ConvActivation

UNSUPPORTED = "npu.unsupported"

STANDARD = ("Add", "Concat", "Conv", "GlobalAveragePool", "HardSigmoid", "MaxPool", "Mul", "Relu")
_KERNELS = {("", name) for name in STANDARD} | {(ConvActivation.domain, ConvActivation.name)}
_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def is_float(x: Value) -> None:
    need(fact(x).dtype in _TYPES, "the device has only float32 and float16")


class FindUnsupported(
    Pass,
    name="npu.find_unsupported",
    stage="finish",
    kind="immutable",
    before=["embed_operator_bodies"],  # the device runs our operator, and not its body
):
    """List the nodes that the device cannot run, in the graph attribute `npu.unsupported`."""

    def run(self, model: ir.Model, context: Context) -> int:
        found: dict[str, list[str]] = {}
        for node in context.nodes():
            has_kernel = (node.domain, node.op_type) in _KERNELS
            if not (has_kernel and all(context.fact(v).dtype in _TYPES for v in node.outputs)):
                found.setdefault(node.op_type, []).append(node.name or node.outputs[0].name or "")
        context.graph_attrs[UNSUPPORTED] = found
        return 0


def report_fallback(model: ir.Model, context: Context) -> int:
    """Warn of the nodes that will run on the CPU."""
    if found := context.graph_attrs[UNSUPPORTED]:
        counts = ", ".join(f"{len(nodes)} {name}" for name, nodes in sorted(found.items()))
        context.warn(f"the NPU leaves these to the CPU: {counts}")
    return 0
