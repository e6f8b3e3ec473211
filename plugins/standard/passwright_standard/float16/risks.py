"""The values that float16 could not hold, judged from constants and operators."""

import enum
import functools
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from passwright import Const, Context, Trait, Value, traits
from passwright_standard.float16.magnitudes import (
    HALF,
    HUGE,
    LARGEST_COUNT,
    TINY,
    VANISHING,
    WEIGHT_SIZE,
    is_lowest,
    loses_integers,
    loses_margin,
    magnitudes,
)
from passwright_standard.float16.sensitivity import EXACT_INPUTS

_BOUNDS = frozenset({"Clip", "Min", "Max"})
# A tiny constant in these keeps the result away from 0, and does not scale it.
_GUARDS = _BOUNDS | {"Add", "Sub", "Where", "BatchNormalization"}
_DIVISORS = {"Div": 1, "BatchNormalization": 4}
_KEEPS_SIZE = _BOUNDS | {
    "Add",
    "Sub",
    "Sum",
    "Mean",
    "Where",
    "Pad",
    "ScatterElements",
    "ScatterND",
}
# Their results overflow or vanish for ordinary data.
_GROWING = frozenset(
    {"Exp", "Expm1", "Sinh", "Cosh", "Pow", "Reciprocal", "CumSum", "CumProd", "Range"}
    | {"ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2"}
)


class Risk(enum.IntEnum):
    """Why a value must stay in float32, and so must the nodes that read it."""

    NONE = 0
    DELICATE = 1  # a square, a sum or a guarded value, until it meets ordinary data
    PRECISE = 2  # a large integer or offset, whose last digits count, until data multiplies it
    EXTREME = 3  # scaled or masked by an extreme constant, until an operator bounds it


class Risks:
    """The risks of each node's float32 inputs, by position, and of its results."""

    def __init__(
        self,
        graph: ir.Graph,
        nodes: Sequence[ir.Node],
        singles: Collection[Value],
        shifting: Collection[ir.Node],
        context: Context,
    ) -> None:
        self._graph, self._singles, self._context = graph, singles, context
        self._shifting = shifting
        self._measured = functools.cache(lambda const: magnitudes(const.blocks()))
        self._initial_values = {
            inner: outer
            for node in nodes
            for body in context.subgraphs(node)
            for inner, outer in zip(body.inputs, node.inputs)
        }
        self.of_inputs: dict[ir.Node, dict[int, Risk]] = {}
        self.of_results: dict[ir.Node | None, Risk] = {}
        for node in nodes:
            self.of_inputs[node] = {
                index: self._input_risk(node, index, value)
                for index, value in enumerate(node.inputs)
                if value is not None and value in singles
            }
            self.of_results[node] = self._result_risk(node, self.of_inputs[node])

    def _input_risk(self, node: ir.Node, index: int, value: Value) -> Risk:
        if index in EXACT_INPUTS.get(node.op_type, ()):
            return Risk.NONE  # it stays in float32 by itself
        value = self._initial_values.get(value) or value
        if const := self._context.const(value):
            return self._constant_risk(node, index, const)
        if self._is_callers_mask(node, index, value):
            return Risk.EXTREME
        return self.of_results.get(value.producer(), Risk.NONE)

    def _constant_risk(self, node: ir.Node, index: int, const: Const) -> Risk:
        op, sizes = node.op_type, self._measured(const)
        if Trait.FLOAT16 in traits(node) and Trait.BOUNDED in traits(node) and is_lowest(const):
            return Risk.NONE  # as attention's sink is
        if sizes.most > HUGE:
            return Risk.DELICATE if _is_idle_bound(node, index, const) else Risk.EXTREME
        if sizes.all_tiny or (sizes.least < TINY and _DIVISORS.get(op) == index):
            if op in _GUARDS:
                return Risk.DELICATE
            is_bias = index == 2 and Trait.MOVES_DATA not in traits(node)  # too small to matter
            return Risk.NONE if is_bias else Risk.EXTREME
        # A layer sums its weights, so that tiny ones do not count. Here each number stands alone.
        stands_alone = op in _BOUNDS or traits(node) & (Trait.ELEMENTWISE | Trait.MOVES_DATA)
        if stands_alone and sizes.most > LARGEST_COUNT and loses_integers(const.blocks()):
            return Risk.PRECISE
        is_list = const.size <= WEIGHT_SIZE or const.size in const.shape
        if stands_alone and is_list:
            sets_margin = (op in _BOUNDS or const.size == 1) and loses_margin(const)
            if sizes.least < VANISHING or sets_margin:
                return Risk.DELICATE
        return Risk.NONE

    def _is_callers_mask(self, node: ir.Node, index: int, value: Value) -> bool:
        """Callers fill an additive mask with the lowest float."""
        is_added = node.op_type == "Add" and any(n.op_type == "Softmax" for n in node.successors())
        if not is_added and (node.op_type, index) != ("Attention", 3):
            return False
        while (source := value.producer()) and Trait.MOVES_DATA in traits(source):
            assert source.inputs[0] is not None
            value = source.inputs[0]
        return value.is_graph_input() and value.graph is self._graph

    def _result_risk(self, node: ir.Node, risks: Mapping[int, Risk]) -> Risk:
        op = node.op_type
        if inner := [v for graph in self._context.subgraphs(node) for v in graph.outputs]:
            found = [self._input_risk(node, -1, value) for value in inner if value in self._singles]
            return max([*found, *risks.values()], default=Risk.NONE)
        if Trait.BOUNDED in traits(node) or not any(
            value in self._singles for value in node.outputs
        ):
            return Risk.NONE
        if op == "ConstantOfShape" and "value" in node.attributes:
            sizes = magnitudes([node.attributes["value"].as_tensor().numpy()])
            if sizes.most > HUGE or sizes.all_tiny:
                return Risk.EXTREME
            return Risk.PRECISE if sizes.most > LARGEST_COUNT else Risk.NONE
        if op == "Cast" and not risks:
            return Risk.NONE if self._fits(node.inputs[0]) else Risk.PRECISE
        return self._arithmetic_risk(node, risks)

    def _arithmetic_risk(self, node: ir.Node, risks: Mapping[int, Risk]) -> Risk:
        op = node.op_type
        weights = {i: const for i in risks if (const := stored(node.inputs[i], self._context))}
        if Risk.EXTREME in risks.values():
            normalizes = op == "Div" and 1 not in weights and risks[0] == risks[1]
            return Risk.DELICATE if normalizes else Risk.EXTREME
        # Sums and selections of large numbers are large too, whatever else takes part.
        keeps_size = op in _KEEPS_SIZE or traits(node) & (
            Trait.MOVES_DATA | Trait.UNARY | Trait.POOL
        )
        if node in self._shifting or (keeps_size and Risk.PRECISE in risks.values()):
            return Risk.PRECISE
        if op == "Concat" and any(risks[index] for index in risks if index not in weights):
            return Risk.DELICATE
        if op in _GROWING or (op == "Mul" and node.inputs[0] is node.inputs[1]):
            return Risk.DELICATE
        is_guarded = any(risks[i] and self._measured(c).most <= HUGE for i, c in weights.items())
        if is_guarded and op != "BatchNormalization":  # which divides by its own guard
            return Risk.DELICATE
        has_large_weight = any(const.size > WEIGHT_SIZE for const in weights.values())
        if has_large_weight and Trait.MOVES_DATA not in traits(node):
            return Risk.NONE
        computed = [risk for index, risk in risks.items() if index not in weights]
        return min(computed, default=Risk.NONE)

    def _fits(self, value: Value | None) -> bool:
        """Whether float16 can hold what is being cast to float32."""
        assert value is not None
        fact = self._context.fact(value)
        if fact.dtype is not None and (fact.dtype == HALF or fact.dtype.bitwidth <= 8):
            return True
        largest = None if fact.span is None else max(map(abs, fact.span))
        if fact.dtype is not None and fact.dtype.is_floating_point():
            return largest is None or largest <= HUGE  # ordinary data, unless known not to be
        return largest is not None and largest <= LARGEST_COUNT


def _is_idle_bound(node: ir.Node, index: int, const: Const) -> bool:
    """Whether a huge constant is a bound that ordinary data never reaches."""
    is_upper = node.op_type == "Min" or (node.op_type == "Clip" and index == 2)
    return node.op_type in _BOUNDS and const.size == 1 and (const.item() > 0) == is_upper


def stored(value: Value | None, context: Context) -> Const | None:
    """A constant, also one that is kept in float16 and cast."""
    source = None if value is None else value.producer()
    return context.const(source.inputs[0] if source and source.op_type == "Cast" else value)
