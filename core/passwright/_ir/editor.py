"""Graph edits that keep a model valid: its interface, its names and its order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from passwright._ir import names, walk
from passwright._ir.const import Const, as_const, constant_node_tensor, is_detached
from passwright._support import compat
from passwright._tensors.lazy import Tensor, dims_of

KEPT = "passwright.kept"  # in `graph.meta`: names of inner values that must survive
_QUANTIZATION = "quant_parameter_tensor_names"  # where onnx-ir puts a value's annotation
_SHARED_BYTES = 128

Place = ir.Node | ir.Graph  # before a node, or at the end of a graph


class Editor:
    """Edits one model. It caches what it learns, so edits behind its back call for a new one."""

    def __init__(
        self,
        model: ir.Model,
        earlier: dict[ir.Value, Const] | None = None,
        confirms: Callable[[ir.Value, ir.Shape], bool] = lambda value, shape: True,
    ) -> None:
        """`earlier` carries constants from one editor to the next, with what they have read.

        `confirms` says whether a value is known to have a shape. onnxruntime plans its buffers by
        an output's declared shape, so no node may come to read an output for which it is in doubt.
        """
        self._confirms = confirms
        self._output_places: dict[ir.Value, list[int]] = {}
        self.model = model
        self._earlier = {} if earlier is None else earlier
        self.touched: list[ir.Node] = []  # nodes whose surroundings changed, for a worklist
        self.edits = 0  # a count, by which caches see that the model has changed
        self._consts: dict[ir.Value, Const | None] = {}
        self._shared: dict[tuple[object, ...], ir.Value] = {}
        self._roots: dict[ir.Graph, ir.Graph] = {}
        self._annotated: set[str | None] = set()
        for root in walk.roots(model):
            for graph in walk.graphs_under(root):
                self._roots[graph] = root
                for value in walk.values_of(graph):
                    if annotation := compat.existing_meta(value, _QUANTIZATION):
                        self._annotated |= {value.name, *annotation.values()}
        self._kept = self._annotated | model.graph.meta.get(KEPT, frozenset())

    @functools.cached_property
    def value_names(self) -> names.Names:
        return names.value_names(self.model)

    @functools.cached_property
    def node_names(self) -> names.Names:
        return names.node_names(self.model)

    def root(self, graph: ir.Graph) -> ir.Graph:
        """The main graph or function body that `graph` lies in."""
        if graph not in self._roots:
            self._roots = {g: r for r in walk.roots(self.model) for g in walk.graphs_under(r)}
        return self._roots[graph]

    def opsets(self, graph: ir.Graph) -> dict[str, int]:
        return self.root(graph).opset_imports

    def const(self, value: ir.Value) -> Const | None:
        if value not in self._consts:
            tensor, found = self._tensor(value), self._earlier.get(value)
            if found is None or found.tensor is not tensor:
                found = as_const(value, tensor)
            self._consts[value] = found
            if found is not None:
                self._earlier[value] = found
        return self._consts[value]

    def _tensor(self, value: ir.Value) -> Tensor | None:
        if value.name in self._annotated:
            return None
        if (producer := value.producer()) is not None:
            return constant_node_tensor(producer)
        if value.is_graph_input() and not self._lists_weights(value.graph):
            return None
        return value.const_value

    def _lists_weights(self, graph: ir.Graph | None) -> bool:
        return self.model.ir_version < 4 and graph is self.model.graph

    def _unlist_weights(self) -> None:
        """IR version 3 wants every initializer among the inputs; version 4 does not."""
        graph = self.model.graph
        if self._lists_weights(graph):
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
            self.model.ir_version = 4

    def keep(self, value: ir.Value) -> None:
        kept = self.model.graph.meta.get(KEPT, frozenset())
        self.model.graph.meta[KEPT] = kept | {value.name}
        self._kept.add(value.name)

    def is_exposed(self, value: ir.Value) -> bool:
        """Whether something other than a node relies on the value and its name."""
        return value.is_graph_output() or value.name in self._kept

    def is_needed(self, value: ir.Value) -> bool:
        return bool(compat.uses_of(value)) or self.is_exposed(value)

    def insert(self, place: Place, nodes: Sequence[ir.Node]) -> None:
        """Put new nodes in a place, naming their results and storing their constants."""
        graph = graph_at(place)
        self.edits += 1
        for node in nodes:
            nested = [each for inner in walk.subgraphs(node) for each in walk.nodes_under(inner)]
            for each in (node, *nested):
                self._complete(each, place)
            for inner in walk.subgraphs(node):
                self._roots |= dict.fromkeys(walk.graphs_under(inner), self.root(graph))
            if isinstance(place, ir.Node):
                graph.insert_before(place, node)
            else:
                graph.append(node)
            self.touched += [*nested, node]

    def _complete(self, node: ir.Node, place: Place) -> None:
        for index, value in enumerate(node.inputs):
            if value is not None and is_detached(value):
                compat.replace_input(node, index, self.store(value, place))
        for value in node.outputs:
            if value.name is None:
                value.name = self.value_names.fresh(node.op_type.lower())
        if node.name is None:
            node.name = self.node_names.fresh(node.op_type) if place.name else ""

    def store(self, detached: ir.Value, place: Place, stem: str | None = None) -> ir.Value:
        """Give a detached constant a home from which a node in that place can read it."""
        graph, tensor = graph_at(place), detached.const_value
        assert tensor is not None
        if self.root(graph) is not self.model.graph:  # functions have no initializers
            return self._constant_node(detached, place)
        key: tuple[object, ...] = (graph, detached)
        dtype, dims = tensor.dtype, dims_of(tensor)
        if dtype != ir.DataType.STRING and math.prod(dims) * dtype.itemsize <= _SHARED_BYTES:
            key = (graph, dtype, dims, tensor.tobytes())
        if key in self._shared and self._shared[key].is_initializer():
            return self._shared[key]
        self._unlist_weights()
        name = self.value_names.fresh(stem or detached.name or "const")
        value = ir.Value(
            name=name, type=ir.TensorType(dtype), shape=ir.Shape(dims), const_value=tensor
        )
        graph.initializers.add(value)
        self._shared[key] = value
        return value

    def _constant_node(self, detached: ir.Value, place: Place) -> ir.Value:
        assert detached.const_value is not None
        node = ir.Node("", "Constant", [], [ir.AttrTensor("value", detached.const_value)], name="")
        self.insert(place, [node])
        return node.outputs[0]

    def can_stand_for(self, new: ir.Value, old: ir.Value) -> bool:
        """Whether `new` can take over from `old` without a node that only passes it on."""
        if not self.is_exposed(old):
            return True
        if new.producer() is None or new.graph is not old.graph or self.is_exposed(new):
            return False
        has_other_users = any(user is not old.producer() for user, _ in compat.uses_of(new))
        return not (has_other_users and self.has_doubtful_shape(old, new))

    def has_doubtful_shape(self, value: ir.Value, *equals: ir.Value) -> bool:
        """Whether it is an output whose declared shape neither it nor an equal value confirms."""
        shape = value.shape
        if shape is None or not value.is_graph_output() or value.graph is not self.model.graph:
            return False
        return not any(self._confirms(each, shape) for each in (value, *equals))

    def replace(self, old: ir.Value, new: ir.Value, *, inherit: bool = False) -> ir.Value:
        """Have every user of `old` read `new`, and return the value that they now read.

        `new` takes the name and description of `old` if it must, or if asked to `inherit` them.
        """
        self.edits += 1
        anchor, exposed = old.producer(), self.is_exposed(old)
        if is_detached(new) or not self.can_stand_for(new, old):
            if anchor is None:
                raise ValueError(f"{old.name!r} is part of the interface, or no node's result")
            if not is_detached(new):
                identity = ir.Node("", "Identity", [new])
                self.insert(anchor, [identity])
                new = identity.outputs[0]
            elif exposed:
                new = self._constant_node(new, anchor)
            else:
                detached, new = new, self.store(new, anchor)
                inherit = inherit and not self.is_needed(new)
                new.meta.update(detached.meta)
                new.metadata_props.update(detached.metadata_props)
        if not exposed and old.uses() and new.producer() and self.has_doubtful_shape(new):
            self._set_apart(new)
        for node, index in old.uses():
            compat.replace_input(node, index, new)
            self.touched.append(node)
        if old.is_graph_output():
            self._replace_output(old, new)
        if exposed or inherit:
            self._take_over(new, old)
        return new

    def _replace_output(self, old: ir.Value, new: ir.Value) -> None:
        assert old.graph is not None
        outputs = old.graph.outputs
        places = self._output_places.get(old, [])
        if not places or any(
            place >= len(outputs) or outputs[place] is not old for place in places
        ):
            self._output_places |= {value: [] for value in outputs}
            for place, value in enumerate(outputs):
                self._output_places[value].append(place)
        self._output_places[new] = self._output_places.pop(old)
        for place in self._output_places[new]:
            outputs[place] = new

    def _set_apart(self, output: ir.Value) -> None:
        """Give an output an Identity of its own, so that the value becomes an inner one."""
        producer, identity = output.producer(), ir.Node("", "Identity", [output], name="")
        assert producer is not None
        walk.graph_of(producer).insert_after(producer, identity)
        self.touched.append(identity)
        self._replace_output(output, identity.outputs[0])
        self._take_over(identity.outputs[0], output)
        output.shape = None

    def _take_over(self, new: ir.Value, old: ir.Value) -> None:
        name, old.name = old.name, self.value_names.fresh("replaced")
        new.name = name
        if not new.is_initializer():
            new.type, new.shape = old.type, old.shape
            new.metadata_props.update(old.metadata_props)
        new.doc_string = old.doc_string
        if _QUANTIZATION in old.meta:
            new.meta[_QUANTIZATION] = old.meta.pop(_QUANTIZATION)

    def prune(self, nodes: Iterable[ir.Node]) -> int:
        """Remove those nodes that nothing needs, then what only they needed. Returns how many."""
        pending, removed = list(nodes), 0
        while pending:
            node = pending.pop()
            if node.graph is None or not node.outputs or any(map(self.is_needed, node.outputs)):
                continue
            removed += 1
            for value in self.remove(node):
                if (producer := value.producer()) is not None:
                    pending.append(producer)
                elif not self.is_needed(value):
                    self.drop_initializer(value)
                if len(compat.uses_of(value)) == 1:  # its last user may now fuse with it
                    self.touched += value.consumers()
        return removed

    def remove(self, node: ir.Node) -> list[ir.Value]:
        """Take a node out, and return the values that it and its subgraphs were reading."""
        self.edits += 1
        released = detach(node)
        compat.remove_node(walk.graph_of(node), node)
        return released

    def drop_initializer(self, value: ir.Value) -> bool:
        """Remove an initializer, unless it is an input that callers may feed."""
        graph = value.graph
        if graph is None or not value.is_initializer():
            return False
        self._unlist_weights()
        if value.is_graph_input():
            return False
        self.edits += 1
        del graph.initializers[value.name or ""]
        return True


def graph_at(place: Place) -> ir.Graph:
    return walk.graph_of(place) if isinstance(place, ir.Node) else place


def detach(node: ir.Node) -> list[ir.Value]:
    """Stop a node and its subgraphs from reading anything; onnx-ir forgets the subgraphs."""
    released, nested = [], [n for graph in walk.subgraphs(node) for n in walk.nodes_under(graph)]
    for user in (node, *nested):
        for index, value in enumerate(user.inputs):
            if value is not None:
                compat.replace_input(user, index, None)
                released.append(value)
    for inner in nested:
        inner.graph = None
    return released
