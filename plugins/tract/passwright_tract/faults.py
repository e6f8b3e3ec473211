"""What tract 0.23 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import DataType, Node

from passwright import attr, const, fact, inputs, need

AVOIDS = {
    "Mean": "tract's Mean does not broadcast its first input",
    "OneHot": "tract crashes on a OneHot of floats",
    "Loop": "tract lacks Loop",
}


def stated_pads(node: Node) -> None:
    need("SAME" not in attr(node, "auto_pad"), "tract refuses a ConvTranspose with auto_pad")


def not_in_reverse(node: Node) -> None:
    need(attr(node, "direction") != "reverse", f"tract runs a reverse {node.op_type} forwards")


def constant_scale(node: Node) -> None:
    need(all(const(x) for x in node.inputs[1:] if x), "tract dequantizes only by constants")


def without_cropping(node: Node) -> None:
    pads = const(inputs(node)[1])
    need(not pads or (pads.numpy() >= 0).all(), "tract crashes on a Pad that crops")


def indices_from_front(node: Node) -> None:
    indices = const(node.inputs[1])
    need(
        not indices or (indices.numpy() >= 0).all(), "tract crashes on GatherND's negative indices"
    )


def corners_by_sizes(node: Node) -> None:
    if attr(node, "coordinate_transformation_mode") == "align_corners":
        scales = const([*inputs(node), None][2])
        is_whole = not scales or not (scales.numpy() % 1).any()
        need(is_whole, "tract aligns Resize's corners otherwise for a fractional scale")


def not_of_sizes(node: Node) -> None:
    is_cast = any(source.op_type == "Cast" for source in node.predecessors())
    is_long = fact(node.outputs[0]).dtype == DataType.INT64
    need(
        not (is_cast and is_long), "tract takes a Cast to int64 for a size, and has no CumSum of it"
    )


CONDITIONS = {
    "CumSum": not_of_sizes,
    "ConvTranspose": stated_pads,
    "LSTM | GRU | RNN": not_in_reverse,
    "DequantizeLinear": constant_scale,
    "Pad": without_cropping,
    "GatherND": indices_from_front,
    "Resize": corners_by_sizes,
}
