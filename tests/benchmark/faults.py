"""Single faults of the kinds that a mistaken pass makes, and a pass that plants one."""

import random

import numpy as np
import onnx_ir as ir

import passwright

LAYERS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization")
OTHER_ACTIVATION = {
    "Relu": "Abs",
    "Sigmoid": "Tanh",
    "Tanh": "Softsign",
    "Erf": "Tanh",
    "HardSwish": "Relu",
    "HardSigmoid": "Sigmoid",
    "LeakyRelu": "Relu",
    "Clip": "Relu",
}


def is_activation(value, context):
    dtype = context.fact(value).dtype
    return dtype == ir.DataType.FLOAT and not is_weight(value, context)


def is_weight(value, context):
    producer = value.producer()
    if producer is not None and producer.op_type == "DequantizeLinear":
        value = producer.inputs[0]
    return context.const(value) is not None


def has_same_shape(a, b, context):
    return context.fact(a).shape is not None and context.fact(a).shape == context.fact(b).shape


def bypass(node, value):
    for user, index in node.outputs[0].uses():
        user.replace_input_with(index, value)


# Each kind takes a node, and returns a function that plants the fault there, or else None.


def dropped_bias(node, context):
    if node.op_type in LAYERS and len(node.inputs) == 3 and node.inputs[2] is not None:
        return lambda: node.resize_inputs(2)
    if node.op_type == "Add" and node.outputs[0].uses():
        x, bias = sorted(node.inputs, key=lambda value: is_weight(value, context))
        if is_activation(x, context) and is_weight(bias, context):
            return has_same_shape(x, node.outputs[0], context) and (lambda: bypass(node, x))
    return None


def swapped_operands(node, context):
    def plant():
        first, second = node.inputs[-2:]
        node.replace_input_with(len(node.inputs) - 2, second)
        node.replace_input_with(len(node.inputs) - 1, first)

    is_ordered = node.op_type in ("Sub", "Div", "Where", "Concat") and len(node.inputs) > 1
    return is_ordered and is_activation(node.outputs[0], context) and plant


def wrong_axis(node, context):
    if node.op_type not in ("Softmax", "LogSoftmax"):
        return None
    rank = len(context.fact(node.inputs[0]).shape or ())
    return rank > 1 and (lambda: node.attributes.add(ir.AttrInt64("axis", rank - 2)))


def wrong_constant(node, context):
    """A scale, a bias or another small constant is 10% too large."""

    def plant(index, constant):
        tensor = ir.tensor((constant.numpy() * 1.1).astype(np.float32))
        wrong = ir.val(context.fresh_name("wrong"), const_value=tensor)
        node.graph.register_initializer(wrong)
        node.replace_input_with(index, wrong)

    for index, value in enumerate(node.inputs):
        constant = context.const(value)
        is_small = constant is not None and 0 < constant.size <= 4096
        if is_small and constant.dtype == np.float32 and node.op_type != "Resize":
            return lambda index=index, constant=constant: plant(index, constant)
    return None


def wrong_activation(node, context):
    def plant():
        node.op_type = OTHER_ACTIVATION[node.op_type]
        node.attributes.clear()
        node.resize_inputs(1)

    return node.op_type in OTHER_ACTIVATION and is_activation(node.inputs[0], context) and plant


def ignored_mask(node, context):
    """One Softmax reads its scores from before the mask was added."""
    masking = node.inputs[0].producer() if node.op_type == "Softmax" else None
    if masking is None or masking.op_type != "Add":
        return None
    scores = masking.inputs[0]
    return scores.producer() is not None and (lambda: node.replace_input_with(0, scores))


KINDS = {
    kind.__name__.replace("_", " "): kind
    for kind in (
        dropped_bias,
        swapped_operands,
        wrong_axis,
        wrong_constant,
        wrong_activation,
        ignored_mask,
    )
}


def plant_fault(model: ir.Model, context: passwright.Context, kind: str, seed: int) -> int:
    """Plant one fault, at a node that the seed picks among those that can take it."""
    sites = [(node, KINDS[kind](node, context)) for node in context.nodes() if node.domain == ""]
    sites = [(node, plant) for node, plant in sites if plant]
    if not sites:
        return 0
    node, plant = random.Random(seed).choice(sites)
    context.graph_attrs["planted_at"] = passwright.describe(node)
    plant()
    return 1
