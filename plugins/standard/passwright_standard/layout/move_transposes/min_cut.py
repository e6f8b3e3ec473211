"""Dividing nodes between two orders of axes so that the Transposes between them cost least."""

import collections
import dataclasses
import math
from collections.abc import Collection, Hashable, Sequence

import onnx_ir as ir

_STEPS_PER_VERTEX = 64  # real models need a few; the limit keeps the time linear for any graph


@dataclasses.dataclass
class Link:
    """Nodes that share a value. It costs `weight` unless all of them have it in one order."""

    nodes: list[ir.Node]
    weight: int
    needs_old: bool = False
    """Something that cannot move has the value, or wants it, in its present order."""
    needs_new: bool = False
    """A Transpose would vanish if the value were in the new order."""

    def is_cut(self, moved: Collection[ir.Node]) -> bool:
        has_old = self.needs_old or any(node not in moved for node in self.nodes)
        return has_old and (self.needs_new or any(node in moved for node in self.nodes))


def fewest_to_move(links: Sequence[Link]) -> set[ir.Node]:
    """The smallest set of nodes whose move leaves the least cost."""
    network = _Network(links, [link.needs_old for link in links])
    return network.source_side([link.needs_new for link in links])


def most_to_move(links: Sequence[Link]) -> set[ir.Node]:
    """The largest such set."""
    network = _Network(links, [link.needs_new for link in links])
    staying = network.source_side([link.needs_old for link in links])
    return {node for link in links for node in link.nodes} - staying


class _Network:
    """Each link is an edge from its entry to its exit, which its nodes reach without limit.

    A maximum flow fills the edges of a minimum cut, and the source then reaches only its own side.
    """

    def __init__(self, links: Sequence[Link], is_sink: Sequence[bool]) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)
        for index, link in enumerate(links):
            self._connect(("entry", index), ("exit", index), link.weight)
            for node in link.nodes:
                self._connect(node, ("entry", index), math.inf)
                self._connect(("exit", index), node, math.inf)
        self._sinks = {("exit", index) for index, flag in enumerate(is_sink) if flag}
        self._cut_off: set[Hashable] = set()  # no path leads from these to a sink, nor ever will
        self._steps_left = _STEPS_PER_VERTEX * len(self._room)

    def _connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def source_side(self, is_source: Sequence[bool]) -> set[ir.Node]:
        """The nodes on the sources' side of a minimum cut; or all, if the search takes too long."""
        for source in [("entry", index) for index, flag in enumerate(is_source) if flag]:
            while source not in self._cut_off:
                if self._steps_left < 0:
                    return {each for each in self._room if isinstance(each, ir.Node)}
                self._push_from(source)
        return {each for each in self._cut_off if isinstance(each, ir.Node)}

    def _push_from(self, source: Hashable) -> None:
        """Send flow along the shortest path to a sink, or note that there is none."""
        previous: dict[Hashable, Hashable] = {source: None}
        pending = collections.deque([source])
        while pending:
            vertex = pending.popleft()
            if vertex in self._sinks:
                self._fill(previous, vertex)
                return
            self._steps_left -= len(self._room[vertex])
            for neighbour, room in self._room[vertex].items():
                if room and neighbour not in previous and neighbour not in self._cut_off:
                    previous[neighbour] = vertex
                    pending.append(neighbour)
        self._cut_off.update(previous)

    def _fill(self, previous: dict[Hashable, Hashable], end: Hashable) -> None:
        path = []
        while (start := previous[end]) is not None:
            path.append((start, end))
            end = start
        flow = min(self._room[start][end] for start, end in path)
        for start, end in path:
            self._room[start][end] -= flow
            self._room[end][start] += flow
