"""Whether two models differ only in inner names and in the order of their nodes."""

import collections
import hashlib
from collections.abc import Hashable

import onnx_ir as ir


def same_structure(first: ir.Model, second: ir.Model) -> bool:
    if _census(first) != _census(second):  # the usual answer, without reading a weight
        return False
    numbering = _Numbering(_tensors(first) & _tensors(second))
    return numbering.model(first) == numbering.model(second)


def _census(model: ir.Model) -> collections.Counter[ir.OperatorIdentifier]:
    return collections.Counter(node.op_identifier() for node in model.graph.all_nodes())


def _tensors(model: ir.Model) -> set[int]:
    return {id(v.const_value) for graph in model.graphs() for v in graph.initializers.values()}


class _Numbering:
    """Gives equal numbers to what is computed in the same way."""

    def __init__(self, shared_tensors: set[int]) -> None:
        self._shared = shared_tensors
        self._numbers: dict[Hashable, int] = {}
        self._values: dict[ir.Value | None, Hashable] = {None: None}

    def model(self, model: ir.Model) -> Hashable:
        functions = [(name, self._graph(f.graph, 0)) for name, f in model.functions.items()]
        interface = [(v.name, str(v.type)) for v in (*model.graph.inputs, *model.graph.outputs)]
        imports = frozenset(model.opset_imports.items())
        return self._graph(model.graph, 0), tuple(functions), tuple(interface), imports

    def _graph(self, graph: ir.Graph, depth: int) -> Hashable:
        for value in graph.initializers.values():
            self._values[value] = self._number(self._tensor(value.const_value))
        for index, value in enumerate(graph.inputs):
            self._values[value] = depth, index, str(value.shape), self._values.get(value)
        nodes = sorted(self._node(node, depth) for node in graph)
        return tuple(nodes), tuple(self._values[value] for value in graph.outputs)

    def _node(self, node: ir.Node, depth: int) -> int:
        attrs = frozenset((n, self._attribute(a, depth)) for n, a in node.attributes.items())
        inputs = tuple(self._values.get(value, value) for value in node.inputs)
        metadata = frozenset(node.metadata_props.items())
        number = self._number((node.op_identifier(), inputs, attrs, metadata))
        self._values.update({value: (number, index) for index, value in enumerate(node.outputs)})
        return number

    def _attribute(self, attr: ir.Attr, depth: int) -> Hashable:
        if attr.is_ref():
            return "reference", attr.ref_attr_name
        if attr.type is ir.AttributeType.GRAPH:
            return self._graph(attr.value, depth + 1)
        if attr.type is ir.AttributeType.TENSOR:
            return self._tensor(attr.value)
        is_list = isinstance(attr.value, list | tuple)
        return tuple(attr.value) if is_list else attr.value

    def _tensor(self, tensor: ir.TensorProtocol | None) -> Hashable:
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            return id(tensor)
        if id(tensor) in self._shared and tensor.nbytes > 1024:
            return id(tensor)
        return tensor.dtype, str(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
