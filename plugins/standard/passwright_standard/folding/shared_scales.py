"""A factor that every user of some weights applies alike, as the branches of an If may."""

import contextlib
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import Const, Context, Refusal, Value, is_scalar, need
from passwright_standard._common.numerics import moderate_factor, scaled
from passwright_standard.folding.tied_weights import may_be_tied


class _Use(NamedTuple):
    """`unscaled = MatMul(x, weights) + bias`, and `scaled = unscaled * factor`."""

    unscaled: Value
    scaled: Value
    bias: Const | None
    factor: float


def scale_shared_weights(model: ir.Model, context: Context) -> int:
    """Rules leave shared weights alone, since each would store a scaled copy."""
    count = 0
    for value in [each for each in model.graph.initializers.values() if len(each.uses()) > 1]:
        if (weights := context.const(value)) and weights.ndim == 2:
            with contextlib.suppress(Refusal):
                _scale(context, weights)
                count += 1
    return count


def _scale(context: Context, weights: Const) -> None:
    uses = [_use(context, node, index) for node, index in weights.value.uses()]
    bias, factor = uses[0].bias, np.array(uses[0].factor)
    need(all(use[2:] == uses[0][2:] for use in uses), "the factors or the biases differ")
    need(not may_be_tied(weights), "MatMul's weights are an embedding's")
    constants = [weights] if bias is None else [weights, bias]
    for each in constants:
        is_own = len(each.value.uses()) == len(uses) and not context.is_exposed(each.value)
        need(is_own, "another node reads the weights or the bias")
    with context.dry_run(weights.value.consumers()[0]) as op:
        results = [scaled(op, each, factor) for each in constants]
    need(all(map(context.const, results)), "the weights are too large to scale")
    for old, new in zip(constants, results):
        context.edit().replace(old.value, lambda op, new=new: new)  # type: ignore[misc]
        context.remove(old.value)
    for use in uses:
        context.replace(use.scaled, use.unscaled)
    context.refresh()


def _use(context: Context, product: ir.Node, index: int) -> _Use:
    need((product.domain, product.op_type, index) == ("", "MatMul", 1), "no MatMul's weights")
    unscaled, bias = product.outputs[0], None
    node, constant = _only_user(context, unscaled)
    if node.op_type == "Add":
        unscaled, bias = node.outputs[0], constant
        node, constant = _only_user(context, unscaled)
    divides = node.op_type == "Div" and node.inputs[0] is unscaled
    need((node.op_type == "Mul" or divides) and is_scalar(constant, unscaled), "no single factor")
    need(not context.rounding_matters(node.outputs[0]), "the last bit matters")
    return _Use(unscaled, node.outputs[0], bias, moderate_factor(node, constant).item())


def _only_user(context: Context, value: Value) -> tuple[ir.Node, Const]:
    """It, and its constant operand."""
    need(len(value.uses()) == 1 and not context.is_exposed(value), "the product has other users")
    [node] = value.consumers()
    constants = [each for each in map(context.const, node.inputs) if each is not None]
    need(not node.domain and node.graph is value.graph, "the user is in another graph or domain")
    need(len(constants) == 1, "the product's user has no constant operand")
    return node, constants[0]
