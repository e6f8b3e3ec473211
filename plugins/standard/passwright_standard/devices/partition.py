"""The pass that groups a device's nodes into functions."""

import math
import re
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Value, estimate
from passwright_standard.devices.dataflow import boundary_of, values_read
from passwright_standard.devices.grouping import Group, fewest_groups
from passwright_standard.devices.outlining import outline
from passwright_standard.devices.placement import flops_of, obstacle, report_placement


class Partition(
    Pass,
    name="partition",
    stage="finish",
    before=["embed_operator_bodies", "remove_unused_opsets"],
):
    """Group the nodes that a target's device runs into as few functions as possible.

    The graph is left with their calls, and with the nodes for the CPU. Later runs leave the
    functions as they are.
    """

    min_intensity: Annotated[
        float, "A group stays on the CPU if it does fewer operations for each element transferred"
    ] = 2.0

    def run(self, model: ir.Model, context: Context) -> int:
        if (device := context.target.device) is None:
            context.warn("nothing was partitioned, since no chosen target lists what it runs")
            return 0
        count = 0
        # New calls can move what is left into other rounds, where a second run would find it.
        while groups := self._find_groups(model, context):
            outline(model, context, groups, re.sub(r"\W", "_", device))
            count += sum(map(len, groups.values()))
        report_placement(model, context, device)
        return count

    def _find_groups(self, model: ir.Model, context: Context) -> dict[ir.Graph, list[Group]]:
        nested = (inner for node in context.nodes(model.graph) for inner in context.subgraphs(node))
        return {
            graph: groups
            for graph in (model.graph, *nested)
            if (groups := _Grouper(model, context, graph, self.min_intensity).groups())
        }


class _Grouper:
    """Finds the groups of one graph."""

    def __init__(
        self, model: ir.Model, context: Context, graph: ir.Graph, min_intensity: float
    ) -> None:
        self._context, self._graph, self._min_intensity = context, graph, min_intensity
        self._runnable = {node for node in graph if not obstacle(model, context, node)}
        # A node that only prepares weights, such as DequantizeLinear, goes where its users go.
        self._preparing: dict[ir.Node, None] = {}
        for node in graph:
            reads_weights = all(value is None or self._is_weight(value) for value in node.inputs)
            if node in self._runnable and not node.domain and reads_weights:
                self._preparing[node] = None

    def groups(self) -> list[Group]:
        sources: dict[ir.Node, list[ir.Node]] = {}
        for node in self._graph:
            if node not in self._preparing:
                producers = (value.producer() for value in values_read(self._context, node))
                sources[node] = [each for each in producers if each in sources]
        groups = fewest_groups(sources, self._runnable - self._preparing.keys(), self._pays)
        number_of = {node: number for number, group in enumerate(groups) for node in group}
        for node in reversed(self._preparing):
            users = [user for value in node.outputs for user in value.consumers()]
            if users and all(user in number_of for user in users):
                number_of[node] = min(number_of[user] for user in users)
        groups = [[] for _ in groups]
        for node in filter(number_of.__contains__, self._graph):
            groups[number_of[node]].append(node)
        return groups

    def _is_weight(self, value: Value) -> bool:
        return self._context.const(value) is not None or value.producer() in self._preparing

    def _pays(self, group: Group) -> bool:
        inputs, outputs = boundary_of(self._context, group)
        if not outputs:
            return False
        if any(node.domain for node in group):  # the CPU may not have a pack's operator
            return True
        transferred = [value for value in (*inputs, *outputs) if not self._is_weight(value)]
        elements = sum(estimate(math.prod(self._context.fact(v).shape or ())) for v in transferred)
        work = sum(flops_of(self._context, node) for node in group)
        return work >= self._min_intensity * elements
