"""What onnxruntime-qnn 2.7 puts on the NPU. It leaves all else to the CPU."""

from onnx_ir import Node

from passwright import QDQ, Value, attr, axis, const, dtype, inputs, need, rank, shape

# Those that it runs in float16, and also in whole Q/DQ groups.
_IN_BOTH = """
    Abs | Add | Atan | Ceil | Clip | Cos | Div | Elu | Exp | Floor | Gelu | HardSigmoid | HardSwish
    | LeakyRelu | Max | Min | Mul | Neg | PRelu | Relu | Round | Sigmoid | Sign | Sin | Sqrt
    | Sub | Tanh | Where | Softmax | InstanceNormalization | LayerNormalization | LpNormalization
    | AveragePool | MaxPool | GlobalAveragePool | GlobalMaxPool
    | ReduceMax | ReduceMean | ReduceMin | ReduceSum
    | Concat | DepthToSpace | Expand | Flatten | Gather | Pad | Reshape | Resize | Slice
    | SpaceToDepth | Split | Squeeze | Tile | Transpose | Unsqueeze
"""
_LAYERS = "Conv | ConvTranspose | Gemm | MatMul"
_UNQUANTIZED = """
    Log | Pow | Reciprocal | Selu | Swish | Tan | ThresholdedRelu | Sum | Mean | Mod
    | Identity | Cast
    | And | Or | Xor | Not | Equal | Greater | GreaterOrEqual | Less | LessOrEqual | IsNaN
    | BatchNormalization | RMSNormalization | LRN | LSTM | GRU | GridSample | CumSum | TopK
    | RotaryEmbedding | ArgMax | ArgMin | ReduceL2 | OneHot
    | GatherElements | GatherND | ScatterElements | ScatterND
    | QuantizeLinear | DequantizeLinear | DynamicQuantizeLinear | MatMulInteger
"""
_OF_FOUR_AXES = """
    Atan | Ceil | Cos | CumSum | Elu | Floor | HardSigmoid | HardSwish | Log | Max | Min | Neg
    | Round | Selu | Sin | Sqrt | Tanh | LayerNormalization | LpNormalization | ReduceL2
"""
RUNS: list[str | QDQ] = [
    _IN_BOTH,
    _LAYERS,
    _UNQUANTIZED,
    QDQ(_IN_BOTH),
    # It takes 16 bits for a product's second operand too, but then loses digits: 8 for an
    # activation, and about 4 bits of the result for weights.
    QDQ(_LAYERS, per_channel=True, second_operand="uint8"),
]


def fits(x: Value) -> None:
    need(dtype(x).name not in ("float64", "bfloat16", "object"), f"the NPU has no {dtype(x)}")
    need(rank(x) <= 5, "a tensor has more than 5 axes")
    need(all(isinstance(size, int) for size in shape(x)), "a tensor's shape is dynamic")
    need(0 not in shape(x), "a tensor is empty")


def operand(node: Node, place: int = 0) -> Value:
    value = inputs(node)[place]
    assert value is not None
    return value


def of_floats(node: Node) -> None:
    need(dtype(operand(node)).kind == "f", f"the NPU has {node.op_type} only for floats")


def of_integers(node: Node) -> None:
    need(dtype(operand(node)).kind != "f", f"the NPU has {node.op_type} only for integers")


def not_of_bytes(node: Node) -> None:
    is_bytes = dtype(operand(node)).name in ("int8", "uint8")
    need(not is_bytes, f"the NPU has {node.op_type} for bytes only in a Q/DQ group")


def not_dilated(node: Node) -> None:
    need(max(attr(node, "dilations") or [1]) == 1, f"the NPU has no dilated {node.op_type}")


def plain_max_pool(node: Node) -> None:
    not_dilated(node)
    need(rank(operand(node)) < 5, "the NPU has no MaxPool in 3-D")
    need(len(node.outputs) == 1, "the NPU's MaxPool gives no indices")


def plain_gemm(node: Node) -> None:
    if any(node.inputs[2:]):
        bias, source = const(operand(node, 2)), operand(node, 2).producer()
        if source is not None and source.op_type == "DequantizeLinear":
            bias = const(source.inputs[0])
        is_row = bias and bias.size == max(bias.shape[-1:], default=1)
        need(is_row, "Gemm's bias is not a constant row")
    need(attr(node, "alpha") == attr(node, "beta") == 1, "the NPU's Gemm has no alpha or beta")


def at_most_four_axes_with_weights(node: Node) -> None:
    ranks = rank(operand(node)), rank(operand(node, 1))
    need(ranks != (5, 2), "the NPU multiplies at most 4 axes by a matrix")


def on_last_axis(node: Node) -> None:
    x = operand(node)
    need(axis(x, attr(node, "axis")) == rank(x) - 1, f"{node.op_type} is not over the last axis")


def plain_pad(node: Node) -> None:
    need(not any(node.inputs[3:]), "the NPU's Pad takes no axes")
    need(attr(node, "mode") != "wrap", "the NPU's Pad does not wrap")


def plain_gather(node: Node) -> None:
    of_floats(node)
    need(not attr(node, "batch_dims"), "the NPU's GatherND has no batch_dims")


def without_reduction(node: Node) -> None:
    need(attr(node, "reduction") in (None, "none"), "the NPU's ScatterElements has no reduction")


def with_one_scale(node: Node) -> None:
    scale = const(operand(node, 1))
    need(scale and scale.size == 1, f"outside a Q/DQ group, {node.op_type} takes one fixed scale")


def is_image_resize(node: Node) -> bool:
    keeps_channels = shape(operand(node))[:2] == shape(node.outputs[0])[:2]
    return rank(operand(node)) > 2 and keeps_channels and not attr(node, "antialias")


def of_an_image(node: Node) -> None:
    need(is_image_resize(node), "the NPU resizes only images, and without antialias")


def between_numbers(node: Node) -> None:
    types = {dtype(operand(node)).name, dtype(node.outputs[0]).name}
    need("int8" not in types, "the NPU has no Cast for int8")
    is_rounding = dtype(operand(node)).kind == "f" and dtype(node.outputs[0]).name == "uint8"
    need(not is_rounding, "the NPU's Cast to uint8 quantizes")


def in_dynamic_product(node: Node) -> None:
    """The provider knows the nodes that onnxruntime's `quantize_dynamic` writes, as a whole."""
    source = node if node.op_type == "DynamicQuantizeLinear" else operand(node).producer()
    is_whole = source is not None and source.op_type == "DynamicQuantizeLinear"
    products = source.outputs[0].consumers() if source and is_whole else []
    for product in products:
        after = [(n.op_type, *(m.op_type for m in n.successors())) for n in product.successors()]
        is_whole &= product.op_type == "MatMulInteger" and after == [("Cast", "Mul")]
    need(is_whole, f"the NPU has {node.op_type} only in a dynamically quantized product")


def most_axes(node: Node) -> int:
    return max(rank(x) for x in (*node.inputs, *node.outputs) if x)


def of_four_axes(node: Node) -> None:
    need(most_axes(node) < 5, f"the NPU's {node.op_type} takes at most 4 axes")


CONDITIONS = {
    _OF_FOUR_AXES: of_four_axes,
    "Neg | Sign | Pow": of_floats,
    "Cast": between_numbers,
    "Resize": of_an_image,
    "Mod": of_integers,
    "Gather | Concat": not_of_bytes,
    "ConvTranspose | AveragePool": not_dilated,
    "MaxPool": plain_max_pool,
    "MatMul": at_most_four_axes_with_weights,
    "Gemm": plain_gemm,
    "LayerNormalization | RMSNormalization": on_last_axis,
    "Pad": plain_pad,
    "GatherND": plain_gather,
    "ScatterElements": without_reduction,
    "QuantizeLinear | DequantizeLinear": with_one_scale,
    "DynamicQuantizeLinear | MatMulInteger": in_dynamic_product,
}
