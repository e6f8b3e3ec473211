"""Building nodes at any place of a model, or of a copy of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import walk
from passwright._ir.const import detached, is_detached
from passwright._ir.editor import Place, graph_at
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.replacement import Replacement
from passwright._rewrite.watching import Carrier, Watch
from passwright._run.workspace import Workspace
from passwright._shapes.facts import Fact
from passwright._tensors.lazy import dims_of

Building = contextlib.AbstractContextManager[Builder]
_Item = TypeVar("_Item", bound=ir.Value | ir.Node | ir.Graph)
_SHARED_BYTES = 4096  # equal constants up to this size are stored once


class Edit:
    """Changes that no rule can state: they may alter types, results and the interface.

    Its methods and builders also take the values, nodes and graphs of the model that it was copied
    from, and values that it has replaced. Constants are stored once, in the main graph.
    """

    def __init__(
        self, workspace: Workspace, pass_name: str = "", source: ir.Model | None = None
    ) -> None:
        self.model = workspace.model
        self.folds = True  # whether an operator on constants becomes its result
        self._workspace, self._pass_name = workspace, pass_name
        self._successors: dict[Any, Any] = {}
        if source is not None:
            self._successors.update(zip(_items(source), _items(self.model), strict=True))
        self._stored: dict[Hashable, ir.Value] = {}
        self._carrier = Carrier(workspace, self.at_end, self._successors)
        self._graphs = set(walk.graphs(self.model))
        self._latest: Sequence[ir.Node] = ()  # the nodes of the last builder

    @classmethod
    def of(cls, model: ir.Model, operators: Iterable[Operator] = ()) -> Edit:
        """Outside a pass. `operators` are the custom ones that it may build, and see through."""
        return cls(open_workspace(model, operators))

    @classmethod
    def of_copy(cls, model: ir.Model, operators: Iterable[Operator] = ()) -> Edit:
        return cls(open_workspace(model.clone(), operators), source=model)

    def __getitem__(self, item: _Item) -> _Item:
        """What now stands for a value, a node or a graph in the edited model."""
        while item in self._successors:
            item = self._successors[item]
        return item

    def fact(self, value: ir.Value) -> Fact:
        return self._workspace.shapes[self._resolve(value)]

    def before(self, node: ir.Node) -> Building:
        """A builder for a `with` block, at the end of which its nodes are inserted."""
        return self._building(self[node])

    def after(self, item: ir.Node | ir.Value) -> Building:
        """Likewise, right after a node, or at the first place where a value exists."""
        item = self[item]
        if node := item if isinstance(item, ir.Node) else item.producer():
            return self._building(node, is_after=True)
        if item.graph is None:
            raise ValueError(f"{item.name!r} is not in the model")
        return self._building(next(iter(item.graph), item.graph))

    def at_end(self, graph: ir.Graph | None = None) -> Building:
        """Likewise, at the end of a graph, which by default is the main one."""
        return self._building(self.model.graph if graph is None else self[graph])

    def replace(self, old: ir.Value, build: Callable[[Builder], ir.Value]) -> ir.Value:
        """Have all that read `old` read what `build(op)` returns, which may itself read `old`.

        It takes the name of a node's result, and what nothing needs any more is removed.
        """
        old, editor = self[old], self._workspace.editor
        producer, readers = old.producer(), old.uses()
        with self.after(old) as op:
            new = self._resolve(build(op))
        made = self._latest
        if producer is None:  # it keeps its name, and its place in the interface
            new = self._store(new, self.model.graph) if is_detached(new) else new
            for reader, index in readers:
                reader.replace_input_with(index, new)
        else:
            own = set(old.uses()).difference(readers)
            new = editor.replace(old, new, inherit=new.producer() in made)
            for reader, index in own:
                reader.replace_input_with(index, old)
            for node in made:
                node.metadata_props.update(producer.metadata_props)
            for listener in self._workspace.listeners:
                listener(self._pass_name, None, [producer], made)
        self._successors[old] = new
        editor.prune(filter(None, [*made, producer]))
        return new

    def add_input(
        self,
        name: str,
        dtype: ir.DataType,
        shape: Sequence[int | str | None] | None,
        standing_for: ir.Value | None = None,
    ) -> ir.Value:
        """A new input of the model. Builders read it where they are given `standing_for`."""
        value = ir.val(self._workspace.editor.value_names.fresh(name), dtype, shape)
        self.model.graph.inputs.append(value)
        if standing_for is not None:
            self._successors[standing_for] = value
        return value

    def watch(self, value: ir.Value, name: str = "watched") -> Watch:
        """Give the model more outputs, from which the result's `read(outputs)` takes the value.

        For a value inside If, Loop or Scan, that is a list with an array for each time it existed.
        """
        return self._carrier.watch(self._resolve(value), name)

    def keep_outputs(self, watches: Iterable[Watch]) -> None:
        """Remove all other outputs, and the nodes that only they needed."""
        graph, names = self.model.graph, {name for each in watches for name in each.outputs}
        graph.outputs[:] = [value for value in graph.outputs if value.name in names]
        self._workspace.editor.prune(list(graph))

    def _resolve(self, value: ir.Value) -> ir.Value:
        """A constant that the model has lost, or never had, is stored again."""
        value = self[value]
        const = None if value.graph in self._graphs else self._workspace.editor.const(value)
        return detached(const.tensor) if const else value

    @contextlib.contextmanager
    def _building(self, place: Place, *, is_after: bool = False) -> Iterator[Builder]:
        workspace = self._workspace
        new = Replacement(workspace, graph_at(place), resolve=self._resolve, folds=self.folds)
        try:
            with workspace.activated():
                yield Builder(new)
        except BaseException:
            new.discard()
            raise
        nested = (walk.nodes_under(inner) for node in new.nodes for inner in walk.subgraphs(node))
        for node in itertools.chain(new.nodes, *nested):
            for index, value in enumerate(node.inputs):
                if value is not None and is_detached(value):
                    node.replace_input_with(index, self._store(value, place))
        workspace.editor.insert(place, new.nodes)
        if is_after and isinstance(place, ir.Node):
            place.append(new.nodes)
        for imports in (workspace.editor.opsets(new.graph), self.model.opset_imports):
            imports.update(new.imports | imports)
        self._latest = new.nodes

    def _store(self, constant: ir.Value, place: Place) -> ir.Value:
        editor, tensor = self._workspace.editor, constant.const_value
        assert tensor is not None
        if editor.root(graph_at(place)) is not self.model.graph:
            return editor.store(constant, place)
        is_small = tensor.dtype != ir.DataType.STRING and tensor.nbytes <= _SHARED_BYTES
        key = (tensor.dtype, dims_of(tensor), tensor.tobytes()) if is_small else id(tensor)
        if key not in self._stored or not self._stored[key].is_initializer():
            self._stored[key] = editor.store(constant, self.model.graph)
        return self._stored[key]


def _items(model: ir.Model) -> Iterator[ir.Graph | ir.Node | ir.Value]:
    for graph in walk.graphs(model):
        yield from (graph, *graph, *walk.values_of(graph))
