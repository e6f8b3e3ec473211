"""Editing a graph so that each node has the precision that was chosen for it."""

import functools

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, Value, const
from passwright_standard.float16.magnitudes import HALF, SINGLE, WEIGHT_SIZE, is_lowest
from passwright_standard.float16.precision import TypeChoice

_READ_ANY_TYPE = ("Cast", "Shape", "Size")


def _half_constant(value: Value, op: Builder) -> Value:
    if (found := const(value)) is not None and is_lowest(found):
        return op.constant(np.full(found.shape, np.finfo(np.float16).min))
    return op.Cast(value, to=HALF)


class Retyping:
    """Each value is cast at most once in each direction."""

    def __init__(self, precision: TypeChoice, context: Context) -> None:
        self._precision, self._context = precision, context
        self._halves: set[Value] = set()  # that were float32
        self._copies: dict[tuple[Value, ir.DataType], Value] = {}
        self._edit = context.edit()
        self._edit.folds = False  # or else a weight that is widened again would be stored so
        self._current: dict[ir.Graph, ir.Node | None] = {}  # the node under way in each graph
        # The model's own casts, with the type that each of them read.
        self._old_casts = {
            node: context.fact(node.inputs[0]).dtype
            for node in context.nodes()
            if node.op_type == "Cast" and not node.domain and node.inputs[0]
        }
        self._copied: dict[ir.Node | None, Value] = {
            node: node.inputs[0]
            for node in context.nodes()
            if node.op_type == "Identity" and not node.domain and node.inputs[0]
        }
        self.casts: list[ir.Node] = []
        self.count = 0

    def convert(self, graph: ir.Graph, *, half_interface: bool = False) -> None:
        if half_interface:
            for value in graph.inputs:
                if value.dtype == SINGLE and not value.is_initializer():
                    self._halve(value)
        self._convert_nodes(graph)
        for index, value in enumerate(graph.outputs):
            if value.dtype == SINGLE or value in self._halves:
                self._retype_output(graph, index, HALF if half_interface else SINGLE)

    def _convert_nodes(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._current[graph] = node
            if node.op_type == "If" and not node.domain:
                self._convert_branches(node)
                continue
            for inner in self._context.subgraphs(node):
                self.convert(inner)  # what a loop carries stays in float32, as errors add up there
            if node.domain or node.op_type not in _READ_ANY_TYPE:
                self._convert_node(node)
        self._current[graph] = None

    def _convert_branches(self, node: ir.Node) -> None:
        branches = self._context.subgraphs(node)
        for branch in branches:
            self._convert_nodes(branch)
        for index, result in enumerate(node.outputs):
            halves = [branch.outputs[index] in self._halves for branch in branches]
            if all(halves):
                self._halve(result)
            elif any(halves):
                self._widen_result(branches[halves.index(True)], index)

    def _widen_result(self, branch: ir.Graph, index: int) -> None:
        """The branch may give the same value again, in a place where it stays in float16."""
        old = branch.outputs[index]
        if list(branch.outputs).count(old) == 1:
            self._retype_output(branch, index, SINGLE)
        else:
            branch.outputs[index] = new = self._cast(old, SINGLE, branch)
            new.type, new.shape = ir.TensorType(SINGLE), old.shape

    def _convert_node(self, node: ir.Node) -> None:
        slots = self._precision.halved.get(node)
        for index, value in enumerate(node.inputs):
            if value is None:
                continue
            if slots and index in slots.inputs:
                node.replace_input_with(index, self._converted(value, HALF))
                self.count += 1
            elif (node, index) in self._precision.rounded:
                node.replace_input_with(
                    index, self._cast_once(self._converted(value, HALF), SINGLE)
                )
                self.count += 1
            elif value in self._halves:
                node.replace_input_with(index, self._cast_once(value, SINGLE))
        for index in slots.outputs if slots else ():
            self._halve(node.outputs[index])
        if slots and node.op_type == "ConstantOfShape":
            fill = node.attributes["value"].as_tensor().numpy() if node.attributes else [0]
            node.attributes["value"] = ir.AttrTensor("value", ir.Tensor(np.array(fill, np.float16)))

    def _halve(self, value: Value) -> None:
        self._halves.add(value)
        self.count += 1
        if value.type is not None:
            value.type = ir.TensorType(HALF, denotation=value.type.denotation)

    def _converted(self, value: Value, to: ir.DataType) -> Value:
        if (value in self._halves) == (to == HALF):
            return value
        source = value.producer()
        if to == HALF and source in self._copied:
            return self._converted(self._copied[source], HALF)
        if to == SINGLE or source is None or source not in self._old_casts:
            return self._cast_once(value, to)
        # Reading what a cast to float32 reads leaves no pair of casts.
        [uncast] = filter(None, source.inputs)
        if self._old_casts[source] == HALF:
            return uncast
        if self._old_casts[source] == SINGLE:
            return self._converted(uncast, HALF)
        return self._cast_once(uncast, HALF)

    def _cast_once(self, value: Value, to: ir.DataType) -> Value:
        """A cast in the value's own graph, so that a loop does not repeat it."""
        if (value, to) not in self._copies:
            self._copies[value, to] = self._cast(value, to, value.graph)
        return self._copies[value, to]

    def _cast(self, value: Value, to: ir.DataType, graph: ir.Graph | None) -> Value:
        assert graph is not None
        anchor = self._current[graph]
        with self._edit.before(anchor) if anchor else self._edit.at_end(graph) as op:
            cast: Value = op.Cast(value, to=to)
        cast.name = self._context.fresh_name(f"{value.name}_{'half' if to == HALF else 'float'}")
        self.casts += filter(None, [cast.producer()])
        return cast

    def _retype_output(self, graph: ir.Graph, index: int, to: ir.DataType) -> None:
        """Make an output of this type, under the name that it has."""
        old = graph.outputs[index]
        if (old in self._halves) == (to == HALF):
            return
        if old.is_graph_input() and graph is old.graph and old.is_initializer():
            return
        new = self._copies.get((old, to))
        if new is None or new.is_graph_output():
            new = self._cast(old, to, graph)
        old.name, new.name = self._context.fresh_name(f"{old.name}_inner"), old.name
        new.type, new.shape = ir.TensorType(to), old.shape
        new.doc_string, old.doc_string = old.doc_string, None
        new.metadata_props.update(old.metadata_props)
        graph.outputs[:] = [new if value is old else value for value in graph.outputs]
        if to == HALF:
            self._halves.add(new)
            self.count += 1

    def tidy(self) -> None:
        """Compute the casts of constants, and drop those that do nothing now."""
        context = self._context
        for node in reversed([*self._old_casts]):
            if node.graph is None or context.remove(node):
                continue
            first = node.inputs[0]
            if first and first in self._halves and node.attributes["to"].value == HALF:
                context.replace(node.outputs[0], first)
        for node in self.casts:
            const = context.const(node.inputs[0]) if node.graph is not None else None
            if const is None or node.attributes["to"].value != HALF:
                continue
            name = const.value.name
            user, index = next(iter(node.outputs[0].uses()), (None, 0))
            context.rewrite(node, functools.partial(_half_constant, const.value))
            weight = user.inputs[index] if user else None
            takes_name = const.size > WEIGHT_SIZE and const.value.graph is None
            if weight and weight.is_initializer() and takes_name:
                weight.name = name
