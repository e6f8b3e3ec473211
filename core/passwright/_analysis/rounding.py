"""Where a change in the last bit of a float could become a large change in the outputs.

That happens at a step, such as Floor or a comparison, and at the edge of a function's domain, such
as 1 for Acos. Every value that reaches one is marked, back to the nearest operator whose result
already varies in its last bits from one runtime to another.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from passwright._analysis.math_domains import Domains
from passwright._ir import walk
from passwright._ir.editor import Editor
from passwright._ir.traits import Trait
from passwright._shapes.inference import Shapes

_NORMALIZATIONS = frozenset(
    {"LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"}
)
_TRANSCENDENTAL = frozenset({"Erf", "Exp", "Tanh", "Sigmoid", "Softplus", "Softmax"})
_LEARNED_SAMPLE = 16  # weights that are looked at, of which half must be irregular


class Rounding:
    """Marks only accumulate as the model is edited, which errs on the safe side."""

    def __init__(
        self, editor: Editor, shapes: Shapes, domains: Domains, traits: Callable[[ir.Node], Trait]
    ) -> None:
        self._editor, self._shapes, self._domains, self._traits = editor, shapes, domains, traits
        self._reasons: dict[ir.Value, str] = {}
        self._callers: dict[ir.Graph, list[ir.Node]] = collections.defaultdict(list)
        nodes = list(walk.nodes(editor.model))
        for node in nodes:
            for body in self._bodies(node):
                self._callers[body].append(node)
        for node in nodes:
            self.add(node)

    def reason(self, value: ir.Value) -> str | None:
        """Why the last bit of `value` matters, or None if it does not."""
        return self._reasons.get(value)

    def is_inexact(self, nodes: Sequence[ir.Node]) -> bool:
        """Whether runtimes already disagree on the last bits of what these nodes compute."""
        operators = {node.op_type for node in nodes if not node.domain}
        normalizes = {"Sqrt", "ReduceMean"} <= operators
        return normalizes or bool(operators & _TRANSCENDENTAL) or any(map(self._blurs, nodes))

    def add(self, node: ir.Node) -> None:
        """Mark what reaches `node`, if it is a step or has an edge."""
        for value in self._stepped_inputs(node):
            self._mark(value, f"{walk.operator_name(node)} rounds or compares the result")
        if (value := self._domains.input_near_edge(node)) is not None:
            self._mark(value, f"the result may lie at the edge of {node.op_type}'s domain")

    def inherit(self, old: ir.Value, new: ir.Value) -> None:
        """`new` has taken over the users of `old`."""
        if reason := self._reasons.get(old):
            self._mark(new, reason)

    def _stepped_inputs(self, node: ir.Node) -> Sequence[ir.Value | None]:
        if Trait.DISCONTINUOUS in self._traits(node):
            return node.inputs
        op = walk.operator_name(node)
        if op in ("Cast", "CastLike") and not self._may_be_float(node.outputs[0]):
            return node.inputs[:1]
        takes_nearest = op == "GridSample" and node.attributes.get_string("mode") == "nearest"
        return node.inputs[1:] if takes_nearest or op in ("Resize", "Upsample") else ()

    def _mark(self, start: ir.Value | None, reason: str) -> None:
        pending = [start]
        while pending:
            value = pending.pop()
            if value is not None and value not in self._reasons and self._may_be_float(value):
                self._reasons[value] = reason
                pending += self._sources(value)

    def _sources(self, value: ir.Value) -> Iterator[ir.Value | None]:
        node = value.producer()
        if node is None:
            if value.is_graph_input() and value.graph is not None:
                for caller in self._callers.get(value.graph, ()):
                    yield from caller.inputs
                    if walk.subgraphs(caller):  # a loop feeds its results back
                        yield from value.graph.outputs
        elif bodies := self._bodies(node):
            for body in bodies:
                # A Loop's body gives its condition first, so results are counted from the end.
                skipped = len(body.outputs) - len(node.outputs) if node.op_type == "Loop" else 0
                yield from body.outputs[skipped + (value.index() or 0) :][:1]
            if walk.subgraphs(node):  # a loop that never runs gives its inputs back
                yield from node.inputs
        elif not self._blurs(node):
            yield from node.inputs[:1] if node.op_type == "CastLike" else node.inputs

    def _bodies(self, node: ir.Node) -> list[ir.Graph]:
        functions = self._editor.model.functions
        function = functions.get(node.op_identifier()) if functions else None
        return walk.subgraphs(node) if function is None else [function.graph]

    def _may_be_float(self, value: ir.Value) -> bool:
        dtype = self._shapes[value].dtype
        return dtype is None or dtype.is_floating_point()

    def _blurs(self, node: ir.Node) -> bool:
        """Long sums of irregular numbers depend on their order, which each runtime chooses."""
        if node.op_type in _NORMALIZATIONS:
            return True
        return Trait.LAYER in self._traits(node) and any(map(self._is_learned, node.inputs[:2]))

    def _is_learned(self, weights: ir.Value | None) -> bool:
        """Weights that someone wrote down, such as 1, 0.25 or 0.1, give exact results or ties."""
        if weights is None:
            return False
        source = weights.producer()
        if source is not None and Trait.DEQUANTIZES in self._traits(source) and source.inputs[0]:
            codes = self._editor.const(source.inputs[0])
            return codes is not None and codes.size >= _LEARNED_SAMPLE
        const = self._editor.const(weights)
        if const is None or const.size < _LEARNED_SAMPLE:
            return False
        sample = np.unique(const.head().reshape(-1)[:_LEARNED_SAMPLE]).astype(np.float64)
        sample = sample[np.isfinite(sample)]
        is_short_decimal = np.isclose(sample.round(3), sample, rtol=1e-6, atol=0)
        is_binary_fraction = sample * 256 % 1 == 0
        return int((~is_short_decimal & ~is_binary_fraction).sum()) >= _LEARNED_SAMPLE // 2
