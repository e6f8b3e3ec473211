"""What OpenVINO 2026.5 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import Node

from passwright import attr, axis, inputs, need, shape


def without_antialias(node: Node) -> None:
    need(not attr(node, "antialias"), "OpenVINO ignores Resize's antialias")


def covering_indices(node: Node) -> None:
    x, indices = filter(None, inputs(node))
    along = axis(x, attr(node, "axis"))
    pairs = [pair for index, pair in enumerate(zip(shape(x), shape(indices))) if index != along]
    is_smaller = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    need(not is_smaller, "OpenVINO refuses a GatherElements that covers only a part of its input")


def one_scale(node: Node) -> None:
    scale = inputs(node)[4]
    is_single = scale is None or shape(scale) in ((), (1,))
    need(is_single, f"OpenVINO refuses a {node.op_type} with a scale for each channel")


CONDITIONS = {
    "QLinearConv | QLinearMatMul": one_scale,
    "Resize": without_antialias,
    "GatherElements": covering_indices,
}
