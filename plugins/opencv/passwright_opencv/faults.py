"""What OpenCV 5.1 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import Node

from passwright import attr, axis, const, fact, inputs, need, shape

AVOIDS = {"MeanVarianceNormalization": "OpenCV lacks MeanVarianceNormalization"}


def stated_state(node: Node) -> None:
    need(any(node.inputs[5:]), "OpenCV runs a GRU without an initial state only on a batch of 1")


def plain_resize(node: Node) -> None:
    need("mode" in node.attributes, "OpenCV needs Resize's mode")
    need(not attr(node, "axes"), "OpenCV does not take Resize's axes")
    sizes = fact(node.outputs[0]).shape
    need(sizes is None or len(sizes) == 4, "OpenCV resizes only images")


def indices_from_front(node: Node) -> None:
    indices = const(node.inputs[1])
    need(not indices or (indices.numpy() >= 0).all(), "OpenCV's GatherND has no negative indices")


def covering_indices(node: Node) -> None:
    x, indices = filter(None, inputs(node))
    along = axis(x, attr(node, "axis"))
    pairs = [pair for index, pair in enumerate(zip(shape(x), shape(indices))) if index != along]
    is_smaller = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    need(not is_smaller, "OpenCV refuses a GatherElements that covers only a part of its input")


def of_image_or_view(node: Node) -> None:
    x = node.inputs[0]
    source = x.producer() if x else None
    if source is not None and source.op_type != "Reshape":
        is_image = len(fact(node.outputs[0]).shape or ()) in (0, 4)
        need(is_image, "OpenCV refuses an InstanceNormalization after a Conv that is not 2-D")


CONDITIONS = {
    "InstanceNormalization": of_image_or_view,
    "GRU": stated_state,
    "Resize": plain_resize,
    "GatherND": indices_from_front,
    "GatherElements": covering_indices,
}
