"""Which nodes can compute in float16."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from passwright import Context, Trait, Value, traits
from passwright_standard.float16.magnitudes import SINGLE, WEIGHT_SIZE
from passwright_standard.float16.measuring import Measurements
from passwright_standard.float16.offsets import has_large_offset
from passwright_standard.float16.risks import Risks, stored
from passwright_standard.float16.sensitivity import EXACT_INPUTS, sensitive_nodes
from passwright_standard.portability import stays_float32

_TINY_EPSILON = 1e-6
_QUANTIZATION = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.QUANTIZED
# Coordinates, spectra and statistics need the digits.
_ALWAYS_SINGLE = frozenset(
    {"RoiAlign", "MaxRoiPool", "GridSample", "AffineGrid", "DFT", "STFT", "Det"}
    | {"MeanVarianceNormalization", "LpNormalization", "Cast"}
)
# Runtimes may compute these by their definition, in which an exponential or a power overflows.
_OVERFLOW_INSIDE = frozenset(
    {"Softplus", "Mish", "ReduceLogSumExp", "LogCumSumExp", "LRN", "LpPool", "GlobalLpPool"}
    | {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}
)


class Slots(NamedTuple):
    """The positions of a node's inputs and outputs that turn to float16."""

    inputs: frozenset[int]
    outputs: frozenset[int]


class TypeChoice:
    """The choice for each node of the main graph and its subgraphs.

    `halved` has the nodes that compute in float16. `rounded` has the weights, by node and position,
    that are stored in float16 although their node computes in float32.
    """

    def __init__(
        self, model: ir.Model, context: Context, keep: Collection[str], *, keeps_outputs: bool
    ) -> None:
        self._keeps_outputs = keeps_outputs
        self._context, self._opset = context, model.opset_imports.get("", 0)
        nodes = list(context.nodes(model.graph))
        state = {each.input for each in context.state} if keeps_outputs else set()
        self._caches = {value for value in model.graph.inputs if value.name in state}
        self._singles = {
            value
            for node in nodes
            for value in (*node.inputs, *node.outputs)
            if value is not None and context.fact(value).dtype == SINGLE
        }
        seen = Measurements(model.graph, nodes, context)
        shifting = seen.cancelling | {node for node in nodes if has_large_offset(node, context)}
        self._risks = Risks(model.graph, nodes, self._singles, shifting, context)
        self.halved: dict[ir.Node, Slots] = {}
        self.rounded: set[tuple[ir.Node, int]] = set()
        sensitive = sensitive_nodes(nodes, shifting, context)
        for node in nodes:
            if node not in sensitive and node.op_type not in keep and node.name not in keep:
                self._choose(node, fits=node not in seen.unfit)
        for node in nodes:
            if node in self.halved and self._is_stranded(node):
                del self.halved[node]

    def _choose(self, node: ir.Node, *, fits: bool) -> None:
        risks = self._risks.of_inputs[node]
        is_safe = fits and not self._risks.of_results[node] and not any(risks.values())
        if is_safe and (slots := self._slots(node)) is not None:
            self.halved[node] = slots
        elif not _is_quantization(node):
            for index, risk in risks.items():
                const = self._context.const(node.inputs[index])
                if const and const.size > WEIGHT_SIZE and not risk:
                    self.rounded.add((node, index))

    def _slots(self, node: ir.Node) -> Slots | None:
        """None if the operator has no float16 form, or should not get it."""
        if not self._may_halve(node):
            return None
        if Trait.FLOAT16 in traits(node):
            inputs = frozenset(self._single_positions(node.inputs))
            return (
                Slots(inputs, frozenset(self._single_positions(node.outputs))) if inputs else None
            )
        if node.domain or not onnx.defs.has(node.op_type, self._opset):
            return None
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        epsilon = self._context.attr(node, "epsilon")
        if epsilon and epsilon < _TINY_EPSILON and "stash_type" not in schema.attributes:
            return None
        read = self._half_types(schema, schema.inputs, node.inputs)
        for index in EXACT_INPUTS.get(node.op_type, ()):
            read.pop(index, None)
        given = self._half_types(schema, schema.outputs, node.outputs)
        results_follow_inputs = read and set(given.values()) <= set(read.values())
        if not results_follow_inputs and not (node.op_type == "ConstantOfShape" and given):
            return None  # an attribute sets the type
        return Slots(frozenset(read), frozenset(given))

    def _may_halve(self, node: ir.Node) -> bool:
        op, context = node.op_type, self._context
        has_no_stash = op == "GroupNormalization" and self._opset < 21  # for its squares
        if op in _OVERFLOW_INSIDE or has_no_stash:
            return False
        if op in _ALWAYS_SINGLE or Trait.RANDOM in traits(node) or context.subgraphs(node):
            return False
        if node.domain and self._caches.intersection(node.inputs):
            return False  # a Cast would copy the cache that the kernel updates in place
        values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        if any(context.fact(value).dtype is None for value in values):
            return False
        # Runtimes recognize a quantized operator by the nodes right beside it.
        if any(map(_is_quantization, [node, *node.predecessors(), *node.successors()])):
            return False
        if stays_float32(node, context):
            return False
        # onnxruntime loads a Scatter that reduces in float16, and then fails to run it.
        return not op.startswith("Scatter") or context.attr(node, "reduction") in (None, "none")

    def _single_positions(self, values: Sequence[Value | None]) -> list[int]:
        return [index for index, value in enumerate(values) if value in self._singles]

    def _half_types(
        self,
        schema: onnx.defs.OpSchema,
        parameters: Sequence[onnx.defs.OpSchema.FormalParameter],
        values: Sequence[Value | None],
    ) -> dict[int, str]:
        """The type variable of each float32 value that may be float16, by position."""
        # A parameter's own `types` raises in onnx 1.20.
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
        variables = {
            index: parameters[min(index, len(parameters) - 1)].type_str
            for index in self._single_positions(values)
        }
        return {
            i: name for i, name in variables.items() if "tensor(float16)" in allowed.get(name, ())
        }

    def _is_stranded(self, node: ir.Node) -> bool:
        """Whether a node would only move data between two casts, or copy it for one."""
        if node.op_type == "Identity" and self._keeps_outputs and node.outputs[0].is_graph_output():
            return True
        data = [value for value in node.inputs if value in self._singles]
        if Trait.MOVES_DATA not in traits(node) or any(stored(v, self._context) for v in data):
            return False
        return not any(each in self.halved for each in (*node.predecessors(), *node.successors()))


def _is_quantization(node: ir.Node) -> bool:
    return bool(traits(node) & _QUANTIZATION)
