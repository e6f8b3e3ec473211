"""What onnxruntime-qnn 2.7 puts on the NPU, and then gets wrong. Each entry has a test."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from onnx_ir import Node

from passwright import Value, attr, const, dtype, fact, inputs, need, rank, shape, static_size
from passwright_qnn.operators import is_image_resize, most_axes, operand

LOWEST_POWER = -87  # its Exp is the smallest normal float32, and 0 in float16
_OF_ANY_TYPE = """
    Abs | Add | Clip | Div | Max | Min | Mod | Mul | Relu | Sub | Cast | And | Or | Xor | Not
    | Equal | Greater | GreaterOrEqual | Less | LessOrEqual | IsNaN | ArgMax | ArgMin | CumSum
    | ReduceMax | ReduceMin | ReduceSum | Concat | Expand | Pad | Slice | Split | Tile | Transpose
"""


def gate_first(node: Node) -> None:
    gate = operand(node, 1).producer()
    if gate is not None and gate.op_type == "HardSigmoid" and gate.inputs[0] is node.inputs[0]:
        is_swish = math.isclose(attr(gate, "alpha"), 1 / 6, rel_tol=1e-3)
        need(not is_swish, "the NPU takes Mul(x, HardSigmoid(x)) for x * x")


def overflows(node: Node) -> None:
    need(False, f"the NPU's {node.op_type} is wrong for large numbers")


def bounded_below(node: Node) -> None:
    source, span = operand(node).producer(), fact(operand(node)).span
    places = {"Max": slice(None), "Clip": slice(1, 2)}.get(source.op_type) if source else None
    bounds = map(const, source.inputs[places] if source and places else ())
    floors = [each.numpy().min() for each in bounds if each] + ([span[0]] if span else [])
    need(max(floors, default=-math.inf) >= LOWEST_POWER, "the NPU's Exp is wrong below -88")


def fails_to_load(node: Node) -> None:
    need(False, f"the provider takes {node.op_type}, and then fails to load the model")


class Axis(NamedTuple):
    """One axis of a pool: the size, the window and its step, the pads, and the result's size."""

    size: int
    window: int
    step: int
    before: int
    after: int
    results: int

    @property
    def overhang(self) -> int:
        """How far `ceil_mode` lets the last window reach beyond the pads."""
        reach = (self.results - 1) * self.step + self.window
        return max(reach - self.before - self.size - self.after, 0)


def axes_of_pool(node: Node) -> Iterator[Axis]:
    window, mode = attr(node, "kernel_shape"), str(attr(node, "auto_pad"))
    steps, pads = attr(node, "strides") or [1] * len(window), attr(node, "pads") or [0] * 6
    for i, (width, step) in enumerate(zip(window, steps)):
        size, count = static_size(operand(node), 2 + i), static_size(node.outputs[0], 2 + i)
        before, after = pads[i], pads[len(window) + i]
        if mode.startswith("SAME"):
            total = max((count - 1) * step + width - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        yield Axis(size, width, step, before, after, count)


def even_windows(node: Node) -> None:
    for each in axes_of_pool(node) if max(attr(node, "dilations") or [1]) == 1 else ():
        is_even = each.before == each.after or attr(node, "count_include_pad")
        need(is_even, "the NPU's AveragePool is wrong with uneven pads")
        need(not each.overhang, "the NPU's AveragePool is wrong for windows that ceil_mode adds")


def not_of_codes(node: Node) -> None:
    source = operand(node).producer()
    is_codes = source is not None and source.op_type == "DynamicQuantizeLinear"
    need(not is_codes, "the NPU's Cast gives what quantized numbers stand for, and not the numbers")


def not_edge(node: Node) -> None:
    need(attr(node, "mode") != "edge", "the NPU's Pad is wrong in edge mode")


def _sizes(x: Value) -> list[int]:
    return [static_size(x, index) for index in range(rank(x))]


def has_whole_sizes(node: Node) -> bool:
    old, new = shape(operand(node)), shape(node.outputs[0])
    scales = const((*inputs(node), None, None)[2])
    factors = scales.numpy().tolist() if scales else []
    return all(size * factor == result for size, factor, result in zip(old, factors, new))


def plain_resize(node: Node) -> None:
    if not is_image_resize(node):  # the provider leaves it to the CPU
        return
    old, new = _sizes(operand(node)), _sizes(node.outputs[0])
    mode, coordinates = attr(node, "mode"), attr(node, "coordinate_transformation_mode")
    need(len(old) < 5 and not attr(node, "axes"), "the NPU's Resize is wrong in 3-D, or with axes")
    need(has_whole_sizes(node), "the NPU's Resize is wrong if a scale gives no whole size")
    if mode == "nearest":
        is_floor = attr(node, "nearest_mode") == "floor"
        is_centred = "half_pixel" in coordinates and attr(node, "nearest_mode").startswith("round")
        is_whole = all(b % a == 0 for a, b in zip(old, new))
        is_repeat = is_whole and (is_centred or (coordinates == "asymmetric" and is_floor))
        need(is_repeat, "the NPU's nearest Resize picks other pixels")
    else:
        known = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
        is_plain = coordinates in known and not attr(node, "exclude_outside")
        need(is_plain and attr(node, "cubic_coeff_a") == -0.75, "the NPU lacks this interpolation")
        need(coordinates != known[-1] or 1 not in new[2:], "the NPU lacks this interpolation")


def at_most_four_axes(node: Node) -> None:
    need(most_axes(node) < 5, f"with five axes, the NPU's {node.op_type} is wrong or does not load")


def five_axes_only_of_floats(node: Node) -> None:
    if any(dtype(x).kind != "f" for x in (operand(node), node.outputs[0])):
        at_most_four_axes(node)


def scales_four_axes(node: Node) -> None:
    """Five axes that are scaled by one number do not load if a Reshape follows."""
    if any(math.prod(shape(operand(node, place))) == 1 for place in (0, 1)):
        at_most_four_axes(node)


def steps_only_over_floats(node: Node) -> None:
    steps = const((*inputs(node), None, None)[4])
    skips = steps is not None and steps.numpy().max() > 1
    need(not skips or dtype(operand(node)).kind == "f", "the NPU's Slice of integers has no steps")


FAULTS = {
    "Slice": steps_only_over_floats,
    "Gather | GatherElements | Pow | Sign | Tan | Where": at_most_four_axes,
    "Mul | Div": scales_four_axes,
    _OF_ANY_TYPE: five_axes_only_of_floats,
    "Mul": gate_first,
    "Softplus | Mish | LogSoftmax | ReduceLogSumExp": overflows,
    "Exp": bounded_below,
    "GroupNormalization": fails_to_load,
    "AveragePool": even_windows,
    "Cast": not_of_codes,
    "Pad": not_edge,
    "Resize": plain_resize,
}
