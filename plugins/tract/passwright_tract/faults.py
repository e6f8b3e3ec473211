"""What tract 0.23 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import DataType, Node

from passwright import at_least, attr, bounds, const, fact, inputs, need

AVOIDS = {
    "Mean": "tract's Mean does not broadcast its first input",
    "OneHot": "tract crashes on a OneHot of floats",
    "Loop | ReverseSequence": "tract lacks the operator",
    "Softplus | ReduceLogSumExp": "tract's exponential in it overflows above 88",
    "LogSoftmax": "tract's LogSoftmax is infinite where the Softmax underflows",
}


def stated_pads(node: Node) -> None:
    need("SAME" not in attr(node, "auto_pad"), "tract refuses a ConvTranspose with auto_pad")


def not_in_reverse(node: Node) -> None:
    need(attr(node, "direction") != "reverse", f"tract runs a reverse {node.op_type} forwards")


def constant_scale(node: Node) -> None:
    need(all(const(x) for x in node.inputs[1:] if x), "tract dequantizes only by constants")


def plain_pad(node: Node) -> None:
    need(attr(node, "mode") != "wrap", "tract refuses a Pad that wraps")
    _, pads, *_ = filter(None, inputs(node))
    crops = any(at_least(-1, amount) for amount in fact(pads).content or ())
    need(not crops, "tract crashes on a Pad that crops")


def indices_from_front(node: Node) -> None:
    _, indices, *_ = filter(None, inputs(node))
    need(min(bounds(indices) or [-1]) >= 0, f"tract's {node.op_type} has no negative indices")


def sizes_from_shapes(node: Node) -> None:
    pending, seen = [node.inputs[-1]], set()
    while pending:
        value = pending.pop()
        if value is None or value in seen or const(value):
            continue
        seen.add(value)
        source = value.producer()
        is_data = source is None and fact(value).dtype  # a function's input may be a shape
        need(not is_data, f"tract's {node.op_type} takes no sizes that depend on the data")
        if source is not None and source.op_type not in ("Shape", "Size"):
            pending += source.inputs


def plain_in_float16(node: Node) -> None:
    is_plain = len(inputs(node)) == 2 and attr(node, "alpha") == 1
    is_half = fact(node.outputs[0]).dtype == DataType.FLOAT16
    need(is_plain or not is_half, "tract refuses a float16 Gemm with a bias or a factor")


def no_square_of_longs(node: Node) -> None:
    a, b = filter(None, inputs(node))
    is_square = a is b if node.op_type == "Mul" else fact(b).span == (2, 2)
    need(not is_square or fact(a).dtype != DataType.INT64, "tract has no square of int64")


def corners_by_sizes(node: Node) -> None:
    if attr(node, "coordinate_transformation_mode") == "align_corners":
        scales = const([*inputs(node), None][2])
        is_whole = not scales or not (scales.numpy() % 1).any()
        need(is_whole, "tract aligns Resize's corners otherwise for a fractional scale")


def not_of_sizes(node: Node) -> None:
    x, *_ = filter(None, inputs(node))
    is_cast = (source := x.producer()) is not None and source.op_type == "Cast"
    is_size = is_cast and fact(x).dtype == DataType.INT64
    need(not is_size, f"tract takes a Cast to int64 for a size, and has no {node.op_type} of it")


CONDITIONS = {
    "CumSum | Pad": not_of_sizes,
    "ConvTranspose": stated_pads,
    "LSTM | GRU | RNN": not_in_reverse,
    "DequantizeLinear": constant_scale,
    "Pad": plain_pad,
    "GatherND | ScatterND": indices_from_front,
    "Gemm": plain_in_float16,
    "Reshape | Expand | ConstantOfShape": sizes_from_shapes,
    "Mul | Pow": no_square_of_longs,
    "Resize": corners_by_sizes,
}
