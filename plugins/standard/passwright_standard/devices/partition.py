"""The pass that groups a device's nodes into functions."""

import graphlib
import math
from collections.abc import Sequence
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Value, estimate, group_of
from passwright_standard._common.partitions import partition_stem
from passwright_standard.devices.dataflow import boundary_of, values_read
from passwright_standard.devices.grouping import Group, Sources, fewest_groups
from passwright_standard.devices.memory import within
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
        count = _unshare_dequantizers(context)
        # New calls can move what is left into other rounds, where a second run would find it.
        while groups := self._find_groups(model, context):
            outline(model, context, groups, partition_stem(device))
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


def _unshare_dequantizers(context: Context) -> int:
    """Give each Q/DQ group its own, since two groups may end up in different partitions."""
    shared = [
        node
        for node in context.nodes()
        if node.op_type == "DequantizeLinear" and node.successors()[1:] and group_of(node)
    ]
    for node in shared:
        [result] = node.outputs
        for user in node.successors()[1:]:
            assert user.graph is not None
            own = Value(name=context.fresh_name(result.name or ""))
            copy = ir.Node("", node.op_type, node.inputs, node.attributes.values(), outputs=[own])
            user.graph.insert_before(user, copy)
            for place in [place for place, value in enumerate(user.inputs) if value is result]:
                user.replace_input_with(place, own)
    if shared:
        context.refresh()
    return len(shared)


class _Grouper:
    """Finds the groups of one graph. Nodes that must stay together go where their leader goes."""

    def __init__(
        self, model: ir.Model, context: Context, graph: ir.Graph, min_intensity: float
    ) -> None:
        self._context, self._graph, self._min_intensity = context, graph, min_intensity
        self._position = {node: index for index, node in enumerate(graph)}
        self._runnable = {node for node in graph if not obstacle(model, context, node)}
        # A node that only prepares weights, such as DequantizeLinear, goes where its users go.
        self._preparing: dict[ir.Node, None] = {}
        for node in graph:
            reads_weights = all(value is None or self._is_weight(value) for value in node.inputs)
            if node in self._runnable and not node.domain and reads_weights:
                self._preparing[node] = None
        self._leader: dict[ir.Node, ir.Node] = {}
        self._units: dict[ir.Node, Group] = {}  # by their leaders
        for node in graph:
            if node not in self._preparing and node not in self._leader:
                together = group_of(node)
                is_free = all(n in self._runnable and n not in self._leader for n in together)
                self._units[node] = list(together) if together and is_free else [node]
                self._leader |= dict.fromkeys(self._units[node], node)

    def groups(self) -> list[Group]:
        on_device = self._runnable & self._units.keys()
        rounds = fewest_groups(self._sources(), on_device, self._pays)
        self._attach_preparing([leader for leaders in rounds for leader in leaders])
        if limit := self._context.target.partition_bytes:
            units = [[self._nodes_of([leader]) for leader in leaders] for leaders in rounds]
            return [part for each in units for part in within(self._context, each, limit)]
        return list(map(self._nodes_of, rounds))

    def _sources(self) -> Sources:
        """Each leader with those whose results its unit reads, in an order that can run."""
        sources = {}
        for leader, unit in self._units.items():
            read = (value for node in unit for value in values_read(self._context, node))
            producers = (self._leader.get(node) for value in read if (node := value.producer()))
            sources[leader] = [each for each in producers if each and each is not leader]
        if len(self._units) == len(self._leader):
            return sources
        return {each: sources[each] for each in graphlib.TopologicalSorter(sources).static_order()}

    def _attach_preparing(self, placed: Sequence[ir.Node]) -> None:
        turn = {leader: index for index, leader in enumerate(placed)}
        for node in reversed(self._preparing):
            leaders = [self._leader.get(user, user) for user in node.successors()]
            if node not in self._leader and leaders and all(each in turn for each in leaders):
                first = self._leader[node] = min(leaders, key=turn.__getitem__)
                self._units[first].append(node)

    def _nodes_of(self, leaders: Group) -> Group:
        nodes = (node for leader in leaders for node in self._units[leader])
        return sorted(nodes, key=self._position.__getitem__)

    def _is_weight(self, value: Value) -> bool:
        return self._context.const(value) is not None or value.producer() in self._preparing

    def _pays(self, leaders: Group) -> bool:
        group = self._nodes_of(leaders)
        inputs, outputs = boundary_of(self._context, group)
        if not outputs:
            return False
        if any(node.domain for node in group):  # the CPU may not have a pack's operator
            return True
        transferred = [value for value in (*inputs, *outputs) if not self._is_weight(value)]
        elements = sum(estimate(math.prod(self._context.fact(v).shape or ())) for v in transferred)
        work = sum(flops_of(self._context, node) for node in group)
        return work >= self._min_intensity * elements
