"""Which nodes can compute in float16, judged without running the model."""

import enum
import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from passwright import Const, Context, Value

SINGLE, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

_HUGE = 2.0**15  # two of these overflow
_TINY = 2.0**-14  # below it float16 loses digits
_WHOLE = 2048  # float16 has every integer up to here
_TINY_EPSILON = 1e-6
WEIGHT_SIZE = 256  # elements, above which a constant is stored in float16 whoever reads it


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


_MOVES = _set(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather Concat"
)
_ARITHMETIC = _set("Add Sub Mul Div Neg Abs Sqrt Reciprocal Pow Min Max Clip Where Cast")
_BOUNDS = _set("Clip Min Max")
# Their results are of ordinary size whatever they are given.
_SQUASHING = _set(
    "Softmax Hardmax Sigmoid HardSigmoid Tanh Erf Sin Cos Sign Softsign Log LpNormalization "
    "LayerNormalization RMSNormalization InstanceNormalization GroupNormalization Attention"
)
# Their results overflow or vanish for ordinary data.
_GROWING = _set(
    "Exp Sinh Cosh Reciprocal CumSum CumProd ReduceSum ReduceSumSquare ReduceProd ReduceL1 "
    "ReduceL2 Range"
)
# A small error in what they read is a large one in what they give.
_EXACTING = _set("Floor Ceil Round Mod Range Sin Cos Tan BitCast NonMaxSuppression")
_EXACT_INPUTS = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1), "GridSample": (1,)}
# Coordinates, spectra, statistics and random draws need the digits.
_ALWAYS_SINGLE = _set(
    "RoiAlign MaxRoiPool GridSample AffineGrid DFT STFT Det MeanVarianceNormalization "
    "LpNormalization Bernoulli Multinomial RandomNormalLike RandomUniformLike Cast"
)
_DIVISORS = {"Div": 1, "BatchNormalization": 4}


class Risk(enum.IntEnum):
    """Why a value must stay in float32, and so must the nodes that read it."""

    NONE = 0
    DELICATE = 1  # a square, a sum, a count or a guarded divisor, until it meets ordinary data
    EXTREME = 2  # scaled or masked by an extreme constant, until something squashes it


class _Magnitudes(NamedTuple):
    least: float  # of the finite elements other than 0
    most: float


def _magnitudes(blocks: Iterator[np.ndarray]) -> _Magnitudes:
    least, most = np.inf, 0.0
    for block in blocks:
        sizes = np.abs(block)
        most = max(most, float(sizes.max(initial=0, where=np.isfinite(sizes))))
        least = min(least, float(sizes.min(initial=np.inf, where=sizes > 0)))
    return _Magnitudes(least, most)


class Slots(NamedTuple):
    """The positions of a node's inputs and outputs that turn to float16."""

    inputs: frozenset[int]
    outputs: frozenset[int]


class Precision:
    """The choice for each node of the main graph and its subgraphs."""

    def __init__(self, model: ir.Model, context: Context, keep: Collection[str]) -> None:
        self._context, self._keep, self._graph = context, keep, model.graph
        self._opset = model.opset_imports.get("", 0)
        self._risks: dict[Value, Risk] = {}
        self._measured = functools.cache(lambda const: _magnitudes(const.blocks()))
        nodes = list(context.nodes(model.graph))
        self.singles = {
            value
            for node in nodes
            for value in (*node.inputs, *node.outputs)
            if value is not None and context.fact(value).dtype == SINGLE
        }
        self._carried = {
            inner: outer
            for node in nodes
            for body in context.subgraphs(node)
            for inner, outer in zip(body.inputs, node.inputs)
        }
        self._exact = self._find_exact(nodes)
        self.halved: dict[ir.Node, Slots] = {}
        self.rounded: set[tuple[ir.Node, int]] = set()  # weights that float32 nodes read
        for node in nodes:
            self._judge(node)
        for node in nodes:
            if node in self.halved and self._is_stranded(node):
                del self.halved[node]

    def _operands(self, node: ir.Node) -> dict[int, Value]:
        return {i: v for i, v in enumerate(node.inputs) if v is not None and v in self.singles}

    def _find_exact(self, nodes: list[ir.Node]) -> set[ir.Node]:
        """The nodes whose results become sizes, indices or angles by plain arithmetic."""
        exact: set[ir.Node] = set()
        wanted: set[Value | None] = set()
        for node in reversed(nodes):
            target = self._context.fact(node.outputs[0]).dtype if node.op_type == "Cast" else None
            passes_on = wanted.intersection(node.outputs) and self._is_elementwise(node)
            if passes_on or node.op_type in _EXACTING or (target and target.is_integer()):
                exact.add(node)
                wanted.update(self._operands(node).values())
            places = _EXACT_INPUTS.get(node.op_type, ())
            wanted.update(value for index, value in enumerate(node.inputs) if index in places)
        return exact

    def _is_elementwise(self, node: ir.Node) -> bool:
        if node.op_type == "MatMul" and node.inputs[0]:  # as positions times frequencies
            return (self._context.fact(node.inputs[0]).shape or ())[-1:] == (1,)
        return node.op_type in _MOVES or node.op_type in _ARITHMETIC

    def _judge(self, node: ir.Node) -> None:
        operands = self._operands(node)
        risks = {index: self._risk_of(node, index, value) for index, value in operands.items()}
        risk = self._result_risk(node, risks)
        self._risks.update(dict.fromkeys(node.outputs, risk))
        is_spared = node in self._exact or node.op_type in self._keep or node.name in self._keep
        slots = None if is_spared or risk or any(risks.values()) else self._slots(node)
        if slots is not None:
            self.halved[node] = slots
        elif not is_spared and not _is_quantizer(node):
            for index, value in operands.items():
                const = self._context.const(value)
                if const and const.size > WEIGHT_SIZE and not risks[index]:
                    self.rounded.add((node, index))

    def _risk_of(self, node: ir.Node, index: int, value: Value) -> Risk:
        if index in _EXACT_INPUTS.get(node.op_type, ()):
            return Risk.NONE  # it stays in float32 by itself
        value = self._carried.get(value) or value
        if const := self._context.const(value):
            least, most = self._measured(const)
            if most > _HUGE:
                return Risk.DELICATE if self._is_idle_bound(node, index, const) else Risk.EXTREME
            if 0 < most < _TINY or (least < _TINY and _DIVISORS.get(node.op_type) == index):
                is_guard = node.op_type in {"Add", "Sub", "Where", "BatchNormalization"} | _BOUNDS
                is_bias = index == 2 and node.op_type not in _MOVES  # too small to matter
                return Risk.DELICATE if is_guard else Risk.NONE if is_bias else Risk.EXTREME
        if self._is_given_mask(node, index, value):
            return Risk.EXTREME
        return self._risks.get(value, Risk.NONE)

    def _is_idle_bound(self, node: ir.Node, index: int, const: Const) -> bool:
        is_upper = node.op_type == "Min" or (node.op_type == "Clip" and index == 2)
        return node.op_type in _BOUNDS and const.size == 1 and (const.item() > 0) == is_upper

    def _is_given_mask(self, node: ir.Node, index: int, value: Value) -> bool:
        """Callers fill an additive mask with the lowest float."""
        is_added = node.op_type == "Add" and any(n.op_type == "Softmax" for n in node.successors())
        if not is_added and (node.op_type, index) != ("Attention", 3):
            return False
        while (source := value.producer()) and source.op_type in _MOVES and source.inputs[0]:
            value = source.inputs[0]
        return value.is_graph_input() and value.graph is self._graph

    def _result_risk(self, node: ir.Node, risks: dict[int, Risk]) -> Risk:
        op, context = node.op_type, self._context
        if inner := [v for graph in context.subgraphs(node) for v in graph.outputs]:
            found = [self._risk_of(node, -1, value) for value in inner if value in self.singles]
            return max([*found, *risks.values()], default=Risk.NONE)
        if op in _SQUASHING or self.singles.isdisjoint(node.outputs):
            return Risk.NONE
        if op == "ConstantOfShape" and "value" in node.attributes:
            _, most = _magnitudes(iter([node.attributes["value"].as_tensor().numpy()]))
            return Risk.EXTREME if most > _HUGE or 0 < most < _TINY else Risk.NONE
        if op == "Cast" and not risks:
            return Risk.NONE if self._fits(node.inputs[0]) else Risk.DELICATE
        operands = self._operands(node)
        stored = {i: const for i, v in operands.items() if (const := self._stored(v))}
        if Risk.EXTREME in risks.values():
            normalizes = op == "Div" and 1 not in stored and risks[0] == risks[1]
            return Risk.DELICATE if normalizes else Risk.EXTREME
        is_square = op == "Pow" or (op == "Mul" and node.inputs[0] is node.inputs[1])
        if op in _GROWING or is_square:
            return Risk.DELICATE
        if op not in _MOVES and any(const.size > WEIGHT_SIZE for const in stored.values()):
            return Risk.NONE
        is_guarded = any(risks[i] and self._measured(c).most < _TINY for i, c in stored.items())
        computed = [risk for index, risk in risks.items() if index not in stored]
        return Risk.DELICATE if is_guarded or (computed and all(computed)) else Risk.NONE

    def _stored(self, value: Value) -> Const | None:
        """A constant, also one that is kept in float16 already."""
        source = value.producer()
        is_cast = source is not None and source.op_type == "Cast"
        return self._context.const(source.inputs[0] if source and is_cast else value)

    def _fits(self, value: Value | None) -> bool:
        """Whether float16 can hold what is being cast to float32."""
        assert value is not None
        dtype, _, _, span = self._context.fact(value)
        if dtype is not None and (dtype == HALF or dtype.bitwidth <= 8):
            return True
        if dtype is not None and dtype.is_floating_point():  # ordinary data, unless known not to be
            return span is None or max(map(abs, span)) <= _HUGE
        return span is not None and max(map(abs, span)) <= _WHOLE

    def _slots(self, node: ir.Node) -> Slots | None:
        """None if the operator has no float16 form, or should not get it."""
        op, context = node.op_type, self._context
        if node.domain or op in _ALWAYS_SINGLE or not onnx.defs.has(op, self._opset):
            return None
        values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        if context.subgraphs(node) or any(context.fact(v).dtype is None for v in values):
            return None
        # Runtimes recognize a quantized operator by the nodes right beside it.
        if any(map(_is_quantizer, [node, *node.predecessors(), *node.successors()])):
            return None
        if op.startswith("Scatter") and context.attr(node, "reduction") not in (None, "none"):
            return None  # onnxruntime loads that in float16, and then fails to run it
        schema = onnx.defs.get_schema(op, self._opset)
        epsilon = context.attr(node, "epsilon")
        if epsilon and epsilon < _TINY_EPSILON and "stash_type" not in schema.attributes:
            return None
        inputs, outputs = (
            {
                index: formal.type_str
                for index, value in enumerate(side)
                if value in self.singles and index not in fixed
                if "tensor(float16)" in (formal := formals[min(index, len(formals) - 1)]).types
            }
            for side, formals, fixed in (
                (node.inputs, schema.inputs, _EXACT_INPUTS.get(op, ())),
                (node.outputs, schema.outputs, ()),
            )
        )
        follows = inputs and set(outputs.values()) <= set(inputs.values())
        if not follows and not (op == "ConstantOfShape" and outputs):
            return None  # an attribute sets its type
        return Slots(frozenset(inputs), frozenset(outputs))

    def _is_stranded(self, node: ir.Node) -> bool:
        """Whether a node would only move data between two casts."""
        data = self._operands(node).values()
        if node.op_type not in _MOVES or any(map(self._stored, data)):
            return False
        return not any(each in self.halved for each in (*node.predecessors(), *node.successors()))


def _is_quantizer(node: ir.Node) -> bool:
    return node.op_type.startswith(("QuantizeLinear", "DequantizeLinear", "QLinear"))
