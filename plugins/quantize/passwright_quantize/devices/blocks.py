"""Which nodes get Q/DQ groups, and the blocks of them that share one choice of types."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import QDQ, Const, Context, Trait, estimate, traits
from passwright_quantize.recipes import FLOAT


class Types(NamedTuple):
    """Those of a block's activations, and of its layer's second operand if that has its own."""

    activations: str
    weights: str | None = None

    @property
    def name(self) -> str:
        return "*".join(filter(None, self))

    def of(self, place: int) -> str:
        """The type of a node's operand."""
        return self.weights if place == 1 and self.weights else self.activations


IN_FLOATS = Types(FLOAT)


def bits_of(type_name: str) -> int:
    return 8 * np.dtype(type_name).itemsize


def weight_of(context: Context, node: ir.Node) -> Const | None:
    return context.const(node.inputs[1]) if Trait.LAYER in traits(node) else None


def second_types(context: Context, node: ir.Node) -> Sequence[str | None]:
    """Those that the node's second operand may have. None stands for that of the first."""
    limits = context.target.qdq[node.op_type]
    if weight_of(context, node):
        return [*limits.weights, *(["int16"] if splits_weights(context, node) else [])]
    return [limits.second_operand if Trait.LAYER in traits(node) else None]


def splits_weights(context: Context, node: ir.Node) -> bool:
    """Whether 16-bit weights must be the sum of two layers, each with one byte of them."""
    qdq = context.target.qdq
    return "int16" not in qdq[node.op_type].weights and "Add" in qdq


def activations_of(context: Context, node: ir.Node) -> Iterator[ir.Value]:
    """The floats that the node reads and writes, constants aside."""
    yield from (x for x in QDQ.operands(node).values() if not context.const(x))
    yield from (y for y in node.outputs if context.fact(y).dtype == ir.DataType.FLOAT)


def can_be_grouped(context: Context, node: ir.Node) -> bool:
    if node.domain or node.op_type not in context.target.qdq or context.why_illegal(node):
        return False
    operands = QDQ.operands(node).values()
    sources = [source for x in operands if (source := x.producer())]
    is_quantized = any(Trait.DEQUANTIZES in traits(source) for source in sources)
    dtypes = {context.fact(value).dtype for value in (*operands, *node.outputs)}
    is_plain = bool(operands) and dtypes == {ir.DataType.FLOAT} and not is_quantized
    return is_plain and _has_plain_bias(context, node)


def _has_plain_bias(context: Context, node: ir.Node) -> bool:
    """A layer's bias becomes int32, so it must be constant, and the same for each row."""
    if Trait.LAYER not in traits(node) or not any(node.inputs[2:]):
        return True
    bias = context.const(node.inputs[2])
    return bool(weight_of(context, node) and bias and bias.size == max(bias.shape[-1:], default=1))


@dataclasses.dataclass(eq=False)
class Block:
    """A layer and the nodes up to the next. They share types, since each conversion takes time."""

    nodes: list[ir.Node]
    layer: ir.Node | None = None

    def options(self, context: Context, types: Sequence[str]) -> dict[Types, float]:
        """Each choice of types with its cost. Weights are never wider than activations."""
        weights = second_types(context, self.layer) if self.layer else [None]
        choices = [Types(a, w) for a in types for w in weights if not w or bits_of(w) <= bits_of(a)]
        return {each: self._cost(context, each) for each in (*choices, IN_FLOATS)}

    def _cost(self, context: Context, types: Types) -> float:
        total = 0.0
        for node in self.nodes:
            limits, flops = context.target.qdq[node.op_type], context.flops(node)
            elements = (math.prod(context.fact(y).shape or ()) for y in node.outputs)
            work = max(estimate(flops or 0), sum(map(estimate, elements)))
            factor = limits.cost(types.activations)
            if Trait.LAYER in traits(node):  # each operand of a product counts
                factor *= limits.cost(types.weights or types.activations)
            total += work * factor
        return total


def find_blocks(context: Context, nodes: Collection[ir.Node]) -> list[Block]:
    """`nodes` are in order. One that follows no layer joins the block that it feeds."""
    blocks: list[Block] = []
    number: dict[ir.Node, int] = {}
    for node in nodes:
        earlier = [number[source] for source in node.predecessors() if source in number]
        is_lookup = node.op_type == "Gather" and context.const(node.inputs[0])
        if Trait.LAYER in traits(node) or is_lookup:
            number[node] = len(blocks)
            blocks.append(Block([], node))
        elif earlier:
            number[node] = max(earlier)
    for node in reversed([each for each in nodes if each not in number]):
        later = [number[user] for user in node.successors() if user in number]
        number[node] = min(later, default=len(blocks))
        blocks += [] if later else [Block([])]
    for node in nodes:
        blocks[number[node]].nodes.append(node)
    return blocks


def by_node(choice: Mapping[Block, Types]) -> dict[ir.Node, Types]:
    return {n: types for block, types in choice.items() if types != IN_FLOATS for n in block.nodes}
