"""What the provider leaves to the CPU, where each node costs a copy from the GPU and one back."""

from onnx_ir import DataType, Node

from passwright import attr, const, fact, need

_NO_KERNEL = "WebGPU has no kernel for the operator, so it runs on the CPU"

AVOIDS = dict.fromkeys(
    [
        "Softsign | Selu | Celu | Shrink | Mish | Swish | LogSoftmax | Hardmax",
        "IsNaN | IsInf | Mean | SpaceToDepth | RNN | LRN | MeanVarianceNormalization",
        "GroupNormalization | Attention",
        "com.microsoft::FusedMatMul | com.microsoft::EmbedLayerNormalization",
    ],
    _NO_KERNEL,
)


def not_of_floats(node: Node) -> None:
    """Integers are mostly shapes and indices, which the provider keeps on the CPU on purpose."""
    found = fact(node.outputs[0]).dtype
    need(found is None or not found.is_floating_point(), _NO_KERNEL)


def not_of_booleans(node: Node) -> None:
    need(fact(node.outputs[0]).dtype != DataType.BOOL, "WebGPU has no Squeeze for booleans")


def not_from_a_row_of_integers(node: Node) -> None:
    table = const(node.inputs[0])
    is_row = table and table.dtype.kind in "iu" and table.size == table.shape[attr(node, "axis")]
    need(not is_row, "WebGPU has no GatherElements for integers")


CONDITIONS = {
    "Sum | Sign | OneHot": not_of_floats,
    "Squeeze": not_of_booleans,
    "GatherElements": not_from_a_row_of_integers,
}
