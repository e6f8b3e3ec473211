"""What OpenVINO 2026.5 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import Node

from passwright import attr, axis, bounds, const, differing_axes, fact, inputs, need, shape


def plain_resize(node: Node) -> None:
    need(not attr(node, "antialias"), "OpenVINO ignores Resize's antialias")
    is_excluding = attr(node, "mode") == "cubic" and attr(node, "exclude_outside")
    need(not is_excluding, "OpenVINO ignores Resize's exclude_outside")
    x, y = next(filter(None, node.inputs)), node.outputs[0]
    is_batch = 0 in differing_axes(x, y) and len(shape(x)) > 3
    need(not is_batch, "OpenVINO refuses to resize the batch")


def without_wrapping(node: Node) -> None:
    need(attr(node, "mode") != "wrap", "OpenVINO refuses a Pad that wraps")


def small_constants(node: Node) -> None:
    stored = [known for x in node.inputs if (known := const(x)) and known.dtype.kind in "iu"]
    sizes = [abs(end + 0.5) for x in stored for end in bounds(x) or ()]
    need(max(sizes, default=0) < 2**31, "OpenVINO cuts integer constants to 32 bits")


def flat_condition(node: Node) -> None:
    [condition] = filter(None, node.inputs)
    need(len(fact(condition).shape or ()) < 2, "OpenVINO refuses a condition of several axes")


def covering_indices(node: Node) -> None:
    x, indices = filter(None, inputs(node))
    is_covered = all(each == axis(x, attr(node, "axis")) for each in differing_axes(x, indices))
    need(is_covered, "OpenVINO refuses a GatherElements that covers only a part of its input")


def one_scale(node: Node) -> None:
    scale = inputs(node)[4]
    is_single = scale is None or shape(scale) in ((), (1,))
    need(is_single, f"OpenVINO refuses a {node.op_type} with a scale for each channel")


CONDITIONS = {
    "QLinearConv | QLinearMatMul": one_scale,
    "Resize": plain_resize,
    "Pad": without_wrapping,
    "Add | Sub | Mul | Div | Mod": small_constants,
    "If": flat_condition,
    "GatherElements": covering_indices,
}
