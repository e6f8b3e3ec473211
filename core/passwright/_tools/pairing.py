"""Pairing the nodes of two models by their structure. Only the interface goes by name."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import Const
from passwright._run.workspace import Workspace
from passwright._tensors.lazy import Tensor, chunks


class Content(NamedTuple):
    """A node apart from its place in the graph."""

    operator: str
    attributes: tuple[tuple[str, str], ...]
    constants: tuple[tuple[int, str], ...]  # a digest for each position that has one
    sizes: tuple[object, ...]  # the fixed ones of its result
    branch: str  # the attribute that holds its graph, if one does


class Side:
    def __init__(self, workspace: Workspace) -> None:
        self.graph, self._workspace = workspace.model.graph, workspace
        self.functions = workspace.model.functions
        self.nodes = [
            n for n in walk.nodes(workspace.model) if not (n.outputs and self.const(n.outputs[0]))
        ]
        self._digests: dict[Const, str] = {}
        self._branches = {
            attr.value: name
            for node in self.nodes
            for name, attr in node.attributes.items()
            if isinstance(attr.value, ir.Graph)
        }
        self.contents = {node: self._content(node) for node in self.nodes}

    def const(self, value: ir.Value | None) -> Const | None:
        return None if value is None else self._workspace.editor.const(value)

    def inputs(self, node: ir.Node) -> Sequence[ir.Value | None]:
        form = self._workspace.forms.of(node)
        return node.inputs if form is None else form.inputs

    def digest(self, const: Const) -> str:
        if const not in self._digests:
            self._digests[const] = _digest(const.tensor)
        return self._digests[const]

    def _content(self, node: ir.Node) -> Content:
        form = self._workspace.forms.of(node)
        given = {name: attr.value for name, attr in node.attributes.items()}
        if form is not None:
            given = {name: v for name, v in form.given.items() if v != form.defaults.get(name)}
        attributes = sorted((n, _text(v)) for n, v in given.items() if not isinstance(v, ir.Graph))
        consts = enumerate(map(self.const, self.inputs(node)))
        constants = [(index, self.digest(const)) for index, const in consts if const]
        shape = self._workspace.shapes[node.outputs[0]].shape if node.outputs else None
        sizes = tuple(size if isinstance(size, int) else None for size in shape or ())
        branch = self._branches.get(walk.graph_of(node), "")
        return Content(walk.operator_name(node), tuple(attributes), tuple(constants), sizes, branch)


def _digest(tensor: Tensor) -> str:
    digest = hashlib.sha1(f"{tensor.dtype}{tensor.shape}".encode(), usedforsecurity=False)
    for chunk in (
        [repr(tensor.numpy().tolist()).encode()]
        if tensor.dtype == ir.DataType.STRING
        else chunks(tensor)
    ):
        digest.update(chunk)
    return digest.hexdigest()


def _text(value: Any) -> str:
    return f"tensor {_digest(value)[:8]}" if hasattr(value, "tobytes") else repr(value)


class Pairing:
    """Pairs spread from the interface, and from kinds of node that both models have as often."""

    def __init__(self, first: Side, second: Side) -> None:
        self._sides = first, second
        self.nodes: dict[ir.Node, ir.Node] = {}
        self.values: dict[ir.Value, ir.Value] = {}
        self._taken: set[object] = set()  # of the second model
        self._pending: collections.deque[ir.Value] = collections.deque()
        self._pair_interface(first.graph.inputs, second.graph.inputs)
        self._pair_identical()
        self._pair_interface(first.graph.outputs, second.graph.outputs)
        # Nodes that have gone or come stop the spreading, so it starts again beyond them.
        for anchor, key in ((_whole, _whole), (None, _operator), (_outline, _operator)):
            if anchor is not None:
                self._pair_alike(first.nodes, second.nodes, anchor, only_as_many=True)
            self._pending.extend(self.values)
            self._spread(key)

    def is_paired(self, node_of_second: ir.Node | None) -> bool:
        return node_of_second in self._taken

    def _pair_interface(self, first: Sequence[ir.Value], second: Sequence[ir.Value]) -> None:
        by_name = {value.name: value for value in second}
        same_names = all(value.name in by_name for value in first)
        pairs = (
            [(value, by_name[value.name]) for value in first] if same_names else zip(first, second)
        )
        for a, b in pairs:
            self._pair_values(a, b)

    def _pair_identical(self) -> None:
        """Nodes that compute the same from values that are already paired."""
        first, second = self._sides
        candidates: dict[Hashable, collections.deque[ir.Node]] = collections.defaultdict(
            collections.deque
        )
        for node in second.nodes:
            operands = tuple(v for v in second.inputs(node) if not second.const(v))
            candidates[_whole(second.contents[node]), operands].append(node)
        for node in first.nodes:
            operands = tuple(
                v and self.values.get(v, v) for v in first.inputs(node) if not first.const(v)
            )
            if twins := candidates.get((_whole(first.contents[node]), operands)):
                self._pair_nodes(node, twins.popleft())

    def _spread(self, key: Callable[[Content], Hashable]) -> None:
        while self._pending:
            a = self._pending.popleft()
            b = self.values[a]
            producers = [list(filter(None, [value.producer()])) for value in (a, b)]
            self._pair_alike(producers[0], producers[1], key)
            self._pair_alike(a.consumers(), b.consumers(), key)

    def _pair_alike(
        self,
        first: Iterable[ir.Node],
        second: Iterable[ir.Node],
        key: Callable[[Content], Hashable],
        *,
        only_as_many: bool = False,
    ) -> None:
        groups: dict[Hashable, tuple[list[ir.Node], list[ir.Node]]] = {}
        for index, (side, nodes) in enumerate(zip(self._sides, (first, second))):
            for node in nodes:
                if node in side.contents and node not in self.nodes and node not in self._taken:
                    groups.setdefault(key(side.contents[node]), ([], []))[index].append(node)
        for ours, theirs in groups.values():
            if not only_as_many or len(ours) == len(theirs):
                for a, b in zip(ours, theirs):
                    self._pair_nodes(a, b)

    def _pair_nodes(self, a: ir.Node, b: ir.Node) -> None:
        first, second = self._sides
        self.nodes[a] = b
        self._taken.add(b)
        pairs = [*zip(a.outputs, b.outputs)]
        for x, y in zip(first.inputs(a), second.inputs(b)):
            sources = [value and value.producer() for value in (x, y)]
            if (
                x
                and y
                and len({each and each.op_type for each in sources}) == 1
                and not first.const(x)
            ):
                pairs.append((x, y))
        for name, attr in a.attributes.items():
            other = b.attributes.get(name)
            if isinstance(attr.value, ir.Graph) and other and isinstance(other.value, ir.Graph):
                pairs += zip(attr.value.inputs, other.value.inputs)
                pairs += zip(attr.value.outputs, other.value.outputs)
        for x, y in pairs:
            self._pair_values(x, y)

    def _pair_values(self, a: ir.Value, b: ir.Value) -> None:
        if a not in self.values and b not in self._taken:
            self.values[a] = b
            self._taken.add(b)
            self._pending.append(a)


def _whole(content: Content) -> Hashable:
    return content.operator, content.attributes, content.constants, content.branch


def _outline(content: Content) -> Hashable:
    return content.operator, content.attributes, content.sizes


def _operator(content: Content) -> Hashable:
    return content.operator
