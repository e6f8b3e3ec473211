"""What onnxruntime-ep-webgpu 0.5 or onnxruntime-web 1.31 takes, and then gets wrong or fails on.

Each entry has a test that shows the fault.
"""

import math

from onnx_ir import Node

from passwright import Dim, Value, attr, fact, inputs, need, shape, static_size

_FLASH_FROM = 32  # queries; fewer take the kernels for decoding, which are right
BIAS = 5  # the place of the attention bias among the inputs of both operators


def operand(node: Node, place: int) -> Value | None:
    return (*inputs(node), *[None] * place)[place]


def has_bad_channels(node: Node) -> bool:
    """Whether the kernel reads three channels at a time, which is right only if there are three."""
    filters, channels, *window = fact(inputs(node)[1] or node.outputs[0]).shape or (0, 0)
    if not (isinstance(filters, int) and isinstance(channels, int)) or attr(node, "group") != 1:
        return False
    steps = [*window, *(attr(node, "strides") or ())]
    is_product = all(each == 1 for each in steps) and not any(attr(node, "pads") or ())
    in_threes = channels > 3 and channels % 3 == 0 and channels % 4 != 0 and filters % 4 == 0
    return in_threes and len(window) <= 2 and not is_product


def channels_in_fours(node: Node) -> None:
    reason = "WebGPU's Conv is wrong if its channels are a multiple of 3, but not of 4"
    need(not has_bad_channels(node), reason)


def no_antialias(node: Node) -> None:
    need(not attr(node, "antialias"), "WebGPU's Resize fails with antialias")


def overflows(node: Node) -> None:
    need(False, "WebGPU's ReduceLogSumExp overflows")


def head_sizes(node: Node) -> tuple[int, int]:
    """Those of the queries and of the values."""
    heads, first = attr(node, "num_heads"), inputs(node)[0]
    if node.op_type == "Attention":
        widths = attr(node, "qkv_hidden_sizes") or [static_size(_given(node, 1), 1) // 3] * 3
        return widths[0] // heads, widths[2] // heads
    assert first is not None
    return static_size(first, 2) // heads, static_size(node.outputs[0], 2) // heads


def _given(node: Node, place: int) -> Value:
    value = operand(node, place)
    assert value is not None
    return value


def _is_short(node: Node) -> bool:
    queries = (fact(_given(node, 0)).shape or (0, None))[1]
    return isinstance(queries, int) and queries < _FLASH_FROM


def takes_flash_kernel(node: Node) -> bool:
    if _is_short(node):
        return False
    of_queries, of_values = head_sizes(node)
    return of_queries == of_values and of_queries % 4 == 0


_FLASH = f"WebGPU's flash attention is wrong from {_FLASH_FROM} queries on"


def full_bias_shape(node: Node) -> tuple[Dim, Dim]:
    return shape(_given(node, 0))[0], attr(node, "num_heads")


def has_plain_scale(node: Node) -> bool:
    """Whether it is the default, which 0 stands for, or a whole number."""
    scale = attr(node, "scale") or 0.0
    return scale.is_integer() or math.isclose(scale, head_sizes(node)[0] ** -0.5, rel_tol=1e-6)


def plain_attention(node: Node) -> None:
    need(not takes_flash_kernel(node), _FLASH)
    need(has_plain_scale(node), "onnxruntime-web's JavaScript kernels round an attention's scale")
    if (bias := operand(node, BIAS)) is not None:
        need(node.op_type != "Attention", "onnxruntime-web's JavaScript Attention takes no bias")
        is_full = shape(bias)[:2] == full_bias_shape(node)
        need(is_full, "onnxruntime-web's JavaScript kernels do not broadcast an attention bias")


def only_for_decoding(node: Node) -> None:
    need(_is_short(node), _FLASH)


def plain_blocks(node: Node) -> None:
    is_plain = attr(node, "bits") in (None, 2, 4) and attr(node, "block_size") <= 32
    need(is_plain, "onnxruntime-web's JavaScript MatMulNBits takes only 4 bits, in blocks of 32")


FAULTS = {
    "Conv": channels_in_fours,
    "Resize": no_antialias,
    "ReduceLogSumExp": overflows,
    "com.microsoft::Attention | com.microsoft::MultiHeadAttention": plain_attention,
    "com.microsoft::GroupQueryAttention": only_for_decoding,
    "com.microsoft::MatMulNBits": plain_blocks,
}
