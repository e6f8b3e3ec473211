"""Nodes that shift their data by a constant so large that float16 would have no digits left.

A model is built for results of ordinary size. So if it subtracts 47.6 and divides by 0.02, its data
lies close to 47.6, where the steps of float16 are 0.03.
"""

import numpy as np
import onnx_ir as ir

from passwright import Context, Trait, Value, traits
from passwright_standard.float16.magnitudes import HUGE, LARGEST_OFFSET, magnitudes

_BIAS = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2}


def has_large_offset(node: ir.Node, context: Context) -> bool:
    offset = _offset(node, context)
    # A larger constant is a mask, which is meant to swallow the data.
    return 0 < offset <= HUGE and offset * _gain(node.outputs[0], context) > LARGEST_OFFSET


def _offset(node: ir.Node, context: Context) -> float:
    """By how much the node shifts its data, in the units of its result."""
    consts = [context.const(value) for value in node.inputs]
    if node.op_type == "Scaler" and node.domain == "ai.onnx.ml":
        offset, scale = (np.array(context.attr(node, name) or 0) for name in ("offset", "scale"))
        return magnitudes([offset * scale]).most
    if node.op_type == "BatchNormalization" and all(consts[1:]):
        scale, _, mean, variance = (each.numpy() for each in consts[1:] if each)
        return magnitudes([mean * scale / np.sqrt(variance + context.attr(node, "epsilon"))]).most
    if node.op_type not in ("Add", "Sub", "Sum"):
        consts = consts[_BIAS[node.op_type] :] if node.op_type in _BIAS else []
    floats = [each for each in consts if each and each.dtype == np.float32]
    return max((magnitudes(each.blocks()).most for each in floats), default=0)


def _gain(value: Value, context: Context) -> float:
    """The largest constant factor that scales a value next."""
    gains = [float(value.is_graph_output())]
    for user, index in value.uses():
        factor = context.const(user.inputs[1 - index]) if user.op_type in ("Mul", "Div") else None
        if factor and user.op_type == "Mul":
            gains.append(magnitudes(factor.blocks()).most)
        elif factor and index == 0:
            gains.append(1 / magnitudes(factor.blocks()).least)
        elif Trait.RESHAPES in traits(user) or user.op_type == "Transpose":
            gains.append(_gain(user.outputs[0], context))
        else:
            gains.append(1)
    return max(gains)
