"""What MNN 3.6 refuses or computes wrongly. Each entry has a test that shows the fault."""

from onnx_ir import DataType, Node

from passwright import (
    Dim,
    Value,
    at_least,
    attr,
    bounds,
    const,
    differing_axes,
    fact,
    inputs,
    need,
    rank,
    shape,
)

AVOIDS = {
    "IsNaN | IsInf | Mish | Swish | Hardmax | BitwiseAnd": "MNN's converter lacks the operator",
    "Scan | DFT": "MNN's converter refuses the operator",
    "Attention | RotaryEmbedding": "MNN's converter lacks the operators of opset 23",
    "GroupNormalization | RMSNormalization": "MNN's converter lacks this normalization",
    "MatMulInteger | ConvInteger": "MNN refuses layers on integers, or computes them wrongly",
    "QLinearConv | QLinearMatMul": "MNN refuses quantized layers, or computes them wrongly",
    "DynamicQuantizeLinear": "MNN's quantized numbers are 128 too low",
    "Mean": "MNN crashes on Mean",
    "OneHot": "MNN's OneHot has another default axis, and no negative indices",
    "Shrink": "MNN computes Shrink wrongly",
    "Softplus": "MNN's Softplus overflows above 88",
    "Round": "MNN rounds halves away from zero",
    "QuantizeLinear | DequantizeLinear": "MNN misreads quantized numbers, or does not load them",
}


def _given(node: Node) -> list[Value]:
    return [x for x in inputs(node) if x is not None]


def _sizes(x: Value) -> tuple[Dim, ...]:
    return fact(x).shape or ()


def _numbers(x: Value | None) -> list[int]:
    """The elements of a constant, and none for any other value."""
    known = x and const(x)
    return known.numpy().reshape(-1).tolist() if known else []


def _holds_floats(x: Value) -> bool:
    return bool((known := fact(x).dtype) and known.is_floating_point())


def two_operands(node: Node) -> None:
    is_alike = len(node.inputs) <= 2 or len(set(map(_sizes, _given(node)))) == 1
    need(is_alike, f"MNN broadcasts wrongly in a {node.op_type} of more than two inputs")


def not_of_floats(node: Node) -> None:
    need(not _holds_floats(_given(node)[0]), f"MNN computes {node.op_type} of floats wrongly")


def small_constants(node: Node) -> None:
    stored = [x for x in _given(node) if const(x) and not _holds_floats(x)]
    ends = [end for x in stored for end in bounds(x) or ()]
    need(all(-(2**31) <= end < 2**31 for end in ends), "MNN cuts integer constants to 32 bits")


def plain_comparison(node: Node) -> None:
    if _holds_floats(_given(node)[0]):
        need(node.op_type != "Less", "MNN computes Less of floats wrongly")
        is_full = _sizes(node.outputs[0]) in map(_sizes, _given(node))
        need(is_full, f"MNN's {node.op_type} of floats is wrong if it broadcasts both inputs")


def plain_cast(node: Node) -> None:
    [x] = _given(node)
    is_stored = const(x) or any(map(const, source.inputs[:1] if (source := x.producer()) else ()))
    need(not is_stored or fact(x).dtype != DataType.INT8, "MNN misreads int8 weights")
    is_test = attr(node, "to") == DataType.BOOL != fact(x).dtype
    need(not is_test, "MNN takes a Cast to bool for one to int32")


def wide_fill(node: Node) -> None:
    known = fact(node.outputs[0]).dtype
    is_narrow = known is not None and known.bitwidth < 32 and known != DataType.BOOL
    is_fill = node.op_type == "ConstantOfShape" or const(node.inputs[0])
    need(not (is_narrow and is_fill), "MNN fills no tensor with numbers of 8 or 16 bits")


def full_last_choice(node: Node) -> None:
    _, first, last = (fact(x).shape for x in _given(node))
    is_single = any(sizes is not None and all(n == 1 for n in sizes) for sizes in (first, last))
    is_full = last is not None and last == fact(node.outputs[0]).shape
    need(is_single or is_full, "MNN gives garbage for a Where that broadcasts its last input")


def slope_by_channel(node: Node) -> None:
    x, slope = _given(node)
    varying = [rank(x) - rank(slope) + i for i, size in enumerate(shape(slope)) if size != 1]
    need(varying in ([], [1]), "MNN takes PRelu's slopes to be one for each channel")


def plain_convolution(node: Node) -> None:
    need(attr(node, "auto_pad") != "SAME_LOWER", "MNN pads the wrong side for SAME_LOWER")
    axes = rank(_given(node)[1]) - 2
    need(axes < 3 or attr(node, "kernel_shape"), "MNN needs the kernel_shape of a 3-D convolution")
    if axes == 1:
        y = node.outputs[0]
        results = [y, *(user.outputs[0] for user in y.consumers() if user.op_type == "Relu")]
        need(not any(x.is_graph_output() for x in results), "MNN adds an axis to a 1-D result")


def plain_pool(node: Node) -> None:
    kernel, pads = attr(node, "kernel_shape"), attr(node, "pads") or []
    need(attr(node, "strides") and (pads or len(kernel) < 3), "MNN needs a pool's strides and pads")
    need(attr(node, "auto_pad") != "SAME_LOWER", "MNN pads the wrong side for SAME_LOWER")
    need(max(attr(node, "dilations") or [1]) == 1, "MNN ignores a pool's dilations")
    is_even = pads[: len(kernel)] == pads[len(kernel) :]
    need(is_even or not attr(node, "count_include_pad"), "MNN does not count uneven pads")


def not_3d(node: Node) -> None:
    need(len(fact(_given(node)[0]).shape or ()) < 5, "MNN pools only two axes of three")


def one_way_broadcast(node: Node) -> None:
    batches = [(fact(x).shape or ())[-3::-1] for x in _given(node)]
    growing = {a == 1 for a, b in zip(*batches) if (a == 1) != (b == 1)}
    need(len(growing) < 2, "MNN gives garbage for a MatMul that broadcasts both inputs")


def untransposed(node: Node) -> None:
    need(not attr(node, "transA"), "MNN ignores Gemm's transA")


def plain_recurrence(node: Node) -> None:
    need(attr(node, "direction") != "reverse", f"MNN runs a reverse {node.op_type} forwards")
    need(node.op_type != "LSTM" or len(node.outputs) == 3, "MNN crashes on an LSTM of one result")
    need(attr(node, "linear_before_reset") != 0, "MNN's GRU is wrong without linear_before_reset")


def plain_resize(node: Node) -> None:
    need("mode" in node.attributes, "MNN interpolates if Resize states no mode")
    need(not attr(node, "axes") and not attr(node, "antialias"), "MNN ignores axes and antialias")
    mode, rounding = attr(node, "mode"), attr(node, "nearest_mode") or ""
    is_centred = "half_pixel" in (attr(node, "coordinate_transformation_mode") or "")
    if mode == "nearest":
        is_right = "ceil" not in rounding and not (is_centred and rounding == "floor")
        need(is_right, "MNN rounds otherwise than some values of nearest_mode ask")
    need(mode != "cubic" or not is_centred, "MNN's cubic Resize shifts the pixels")
    is_usual = attr(node, "cubic_coeff_a") == -0.75 and not attr(node, "exclude_outside")
    need(mode != "cubic" or is_usual, "MNN ignores cubic_coeff_a and exclude_outside")
    x = _given(node)[0]
    need(mode == "nearest" or len(_sizes(x)) in (0, 4), "MNN interpolates only in 2-D")
    is_spatial = min(differing_axes(x, node.outputs[0]), default=2) >= 2
    need(is_spatial, "MNN does not resize the first two axes")


def plain_grid_sample(node: Node) -> None:
    need("linear" in attr(node, "mode"), "MNN's GridSample is right only if it is linear")
    need(attr(node, "padding_mode") != "reflection", "MNN's GridSample does not reflect")


def first_index(node: Node) -> None:
    need(not attr(node, "select_last_index"), "MNN ignores select_last_index")


def stated_axis(node: Node) -> None:
    need("axis" in node.attributes, f"MNN has another default for {node.op_type}'s axis")


def axes_as_attribute(node: Node) -> None:
    need("axes" in node.attributes, f"MNN reads a {node.op_type}'s axes only as an attribute")


def plain_pad(node: Node) -> None:
    need(not any(node.inputs[3:]), "MNN ignores Pad's axes")
    need(attr(node, "mode") != "wrap", "MNN's converter refuses a Pad that wraps")
    crops = any(at_least(-1, amount) for amount in fact(_given(node)[1]).content or ())
    need(not crops, "MNN gives garbage for a Pad that crops")


def plain_slice(node: Node) -> None:
    x, starts, _, axes, steps = (*inputs(node), None, None)[:5]
    sizes = _sizes(x) if x else ()
    is_reversed = min(_numbers(steps), default=1) < 0
    need(not is_reversed or len(sizes) < 4, "MNN crashes on a Slice that reverses an image")
    for along, start in zip(_numbers(axes) or range(len(sizes)), _numbers(starts)):
        is_inside = start >= -1 or (sizes and at_least(sizes[along], -start))
        need(is_inside, "MNN reads out of bounds if a Slice starts before the first element")


def equal_or_stated_parts(node: Node) -> None:
    need(0 not in [n for y in node.outputs for n in fact(y).shape or ()], "MNN has no empty parts")
    if attr(node, "num_outputs"):
        need(len({shape(y) for y in node.outputs}) == 1, "MNN makes Split's last part the longest")


def plain_indices(node: Node) -> None:
    x, indices, *_ = _given(node)
    need(attr(node, "reduction") in (None, "none"), f"MNN ignores a {node.op_type}'s reduction")
    need(min(bounds(indices) or [-1]) >= 0, f"MNN's {node.op_type} has no negative indices")
    if node.op_type == "ScatterND":
        depth = shape(indices)[-1]
        need(depth in (rank(x), rank(indices) - 1), "MNN's ScatterND mistakes the size of a row")


CONDITIONS = {
    "Sum | Min | Max": two_operands,
    "Mod": not_of_floats,
    "Add | Sub | Mul | Div | Mod": small_constants,
    "Less | Greater | LessOrEqual | GreaterOrEqual": plain_comparison,
    "Cast": plain_cast,
    "ConstantOfShape | Expand": wide_fill,
    "Where": full_last_choice,
    "PRelu": slope_by_channel,
    "Conv | ConvTranspose": plain_convolution,
    "MaxPool | AveragePool": plain_pool,
    "GlobalAveragePool": not_3d,
    "MatMul": one_way_broadcast,
    "Gemm": untransposed,
    "LSTM | GRU | RNN": plain_recurrence,
    "Resize": plain_resize,
    "GridSample": plain_grid_sample,
    "ArgMax | ArgMin": first_index,
    "LogSoftmax": stated_axis,
    "ReduceL1 | ReduceL2 | ReduceSumSquare | ReduceLogSum | ReduceLogSumExp": axes_as_attribute,
    "Pad": plain_pad,
    "Slice": plain_slice,
    "Split": equal_or_stated_parts,
    "GatherElements | ScatterElements | GatherND | ScatterND": plain_indices,
}
