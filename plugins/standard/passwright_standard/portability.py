"""Valid forms that some runtime refuses or gets wrong, and that the default passes do not make.

The target `default` carries `CONDITIONS`, and the engine holds each rewrite to them. A runtime's
own target replaces them, which also lifts the guards at the end of this file.
"""

import onnx_ir as ir

from passwright import Context, Dim, Trait, Value, analysis, attr, const, dtype, fact, need, traits


def _sizes(x: Value | None) -> tuple[Dim, ...] | None:
    return None if x is None else fact(x).shape


def _is_single(x: Value | None) -> bool:
    sizes = _sizes(x)
    return sizes is not None and all(size == 1 for size in sizes)


def full_last_choice(node: ir.Node) -> None:
    _, first, last = node.inputs
    is_full = _sizes(last) is not None and _sizes(last) == _sizes(node.outputs[0])
    is_right = is_full or _is_single(first) or _is_single(last)
    need(is_right, "Where would broadcast its last input, which MNN gets wrong")


def equal_operands(node: ir.Node) -> None:
    """MNN broadcasts wrongly between more than two inputs, and tract in any Mean."""
    is_plain = len(node.inputs) <= 2 and node.op_type in ("Min", "Max")
    is_equal = len(set(map(_sizes, node.inputs))) == 1
    need(is_plain or is_equal, f"{node.op_type} would broadcast, which MNN or tract gets wrong")


def plain_bias(node: ir.Node) -> None:
    if (bias := [*node.inputs, None][2]) is not None:
        is_whole = len(_sizes(bias) or ()) < 2 or _sizes(bias) == _sizes(node.outputs[0])
        need(const(bias) or is_whole, "Gemm would broadcast a computed matrix, wrongly in OpenCV 4")
        is_half = fact(bias).dtype == ir.DataType.FLOAT16
        need(not is_half, "tract does not load a float16 Gemm that has a bias")


def uncounted_padding(node: ir.Node) -> None:
    counts = attr(node, "count_include_pad") and any(attr(node, "pads") or ())
    need(not counts, "AveragePool would count its padding, which OpenCV 4 and MNN get wrong")


def stated_state(node: ir.Node) -> None:
    is_static = all(isinstance(size, int) for size in (_sizes(node.inputs[0]) or (None, None))[1:2])
    is_loaded = any(node.inputs[5:]) or not is_static
    need(is_loaded, "OpenCV 4 loads a GRU of fixed sizes only with its initial state")


CONDITIONS = {
    "Where": full_last_choice,
    "Sum | Mean | Min | Max": equal_operands,
    "Gemm": plain_bias,
    "AveragePool": uncounted_padding,
    "GRU": stated_state,
}


def _is_portable(model: ir.Model, context: Context) -> bool:
    return context.target.is_portable


def need_single_branch(x: Value) -> None:
    """Refuse to leave it to a Where to broadcast `x`."""
    is_safe = _is_single(x) or not analysis(_is_portable)
    need(is_safe, "Where would broadcast a branch, which MNN may get wrong")


def need_common_fill(x: Value) -> None:
    """Refuse to fill a tensor, or to copy a fill, in the type of `x`."""
    need(dtype(x).kind in "fiub", f"runtimes fill no tensor with {dtype(x)}")
    is_common = dtype(x).name in ("float32", "float64", "int32", "int64", "bool")
    need(is_common or not analysis(_is_portable), f"MNN fills no tensor with {dtype(x)}")


def need_to_gate_only(gate: Value, x: Value) -> None:
    """OpenCV takes any Mul of HardSigmoid(x, alpha=1/6) for HardSwish(x), even one by y."""
    pending = [gate] if analysis(_is_portable) else []
    while pending:
        value = pending.pop()
        for user, index in value.uses():
            is_other_product = user.op_type == "Mul" and x not in user.inputs
            need(not is_other_product, "OpenCV would take the gate of another value for HardSwish")
            # Later passes may remove a node that only moves the gate.
            if index == 0 and Trait.MOVES_DATA in traits(user):
                pending += user.outputs


def stays_float32(node: ir.Node, context: Context) -> bool:
    """tract scales a Gemm in float32, and then refuses a result in float16."""
    is_gemm = node.op_type == "Gemm" and context.target.is_portable
    return is_gemm and (context.attr(node, "alpha"), context.attr(node, "beta")) != (1, 1)
