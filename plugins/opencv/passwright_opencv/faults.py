"""What OpenCV 5.1 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import Node

from passwright import attr, axis, bounds, differing_axes, fact, inputs, need

AVOIDS = {
    "MeanVarianceNormalization | ReverseSequence | STFT": "OpenCV lacks the operator",
    "Softplus": "OpenCV's Softplus overflows above 88",
    "LogSoftmax": "OpenCV's LogSoftmax is infinite where the Softmax underflows",
}


def stated_state(node: Node) -> None:
    need(any(node.inputs[5:]), "OpenCV runs a GRU without an initial state only on a batch of 1")


def plain_resize(node: Node) -> None:
    need("mode" in node.attributes, "OpenCV needs Resize's mode")
    need(not attr(node, "axes"), "OpenCV does not take Resize's axes")
    sizes = fact(node.outputs[0]).shape
    need(sizes is None or len(sizes) == 4, "OpenCV resizes only images")
    resized = differing_axes(next(filter(None, node.inputs)), node.outputs[0])
    need(min(resized, default=2) >= 2, "OpenCV gives garbage if it resizes the first two axes")


def indices_from_front(node: Node) -> None:
    _, indices = filter(None, inputs(node))
    need(min(bounds(indices) or [-1]) >= 0, "OpenCV's GatherND has no negative indices")


def covering_indices(node: Node) -> None:
    x, indices = filter(None, inputs(node))
    is_covered = all(each == axis(x, attr(node, "axis")) for each in differing_axes(x, indices))
    need(is_covered, "OpenCV refuses a GatherElements that covers only a part of its input")


def plain_loop(node: Node) -> None:
    body = attr(node, "body")
    (counter, _, *state), test = body.inputs, body.outputs[0].producer()
    counts = any(user is not test for user in counter.consumers())
    need(not (counts and node.outputs[len(state) :]), "OpenCV gives a Loop's counter two axes")
    is_counted = test is None or not any(x and x.producer() for x in test.inputs)
    is_output = any(y.is_graph_output() for y in node.outputs[: len(state)])
    need(not (is_counted and is_output), "OpenCV refuses a counted Loop whose state is an output")


def of_image_or_view(node: Node) -> None:
    x = node.inputs[0]
    source = x.producer() if x else None
    if source is not None and source.op_type != "Reshape":
        is_image = len(fact(node.outputs[0]).shape or ()) in (0, 4)
        need(is_image, "OpenCV refuses an InstanceNormalization after a Conv that is not 2-D")


CONDITIONS = {
    "InstanceNormalization": of_image_or_view,
    "Loop": plain_loop,
    "GRU": stated_state,
    "Resize": plain_resize,
    "GatherND": indices_from_front,
    "GatherElements": covering_indices,
}
