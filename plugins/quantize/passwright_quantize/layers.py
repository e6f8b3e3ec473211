"""The layers that can be quantized: a node with weights, and the neighbours that go with it."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import Const, Context
from passwright_quantize.operators import DOMAIN

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Numbers: TypeAlias = Mapping[str, Array]  # what a recipe has taken from the samples

_SMALLEST_MATRIX = 1024  # elements; below this, the scales and new nodes outweigh the savings
_PLAIN_ATTENTION = {"num_heads", "scale", "qkv_hidden_sizes"}


def operator_of(node: ir.Node | None) -> str:
    """The name of a standard or an ONNX Runtime operator, and "" for any other."""
    return node.op_type if node is not None and node.domain in ("", DOMAIN) else ""


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


@dataclasses.dataclass(eq=False)
class Layer:
    """`nodes` are replaced together. Only the result of the last is read elsewhere."""

    node: ir.Node  # the one with the weights
    nodes: list[ir.Node]
    x: ir.Value
    weight: Const
    rank: int | None = None  # of x
    place: int = 0  # in the order in which the layers' results are computed

    def __post_init__(self) -> None:
        self.name = self.node.outputs[0].name or ""
        self.output = self.nodes[-1].outputs[0]
        self.graph = self.node.graph

    @property
    def inputs(self) -> list[ir.Value]:
        """What the nodes read from outside, weights aside."""
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs if value)
        read = {v: None for v in read if v is self.x or v is not self.node.inputs[1]}
        return [v for v in read if v.producer() not in self.nodes and v.const_value is None]

    @functools.cached_property
    def checksum(self) -> int:
        checksum = 0
        for block in self.weight.blocks():
            checksum = zlib.crc32(np.ascontiguousarray(block).data, checksum)
        return checksum


@dataclasses.dataclass(eq=False)
class Table(Layer):
    """A Gather of rows."""


@dataclasses.dataclass(eq=False)
class Convolution(Layer):
    """A Conv, and after it any of a residual Add, a Relu or Clip, and a MaxPool."""

    bias: Array | None = None


@dataclasses.dataclass(eq=False)
class Product(Layer):
    """`x @ matrix + bias`, from a MatMul, a Gemm or the projections of a fused Attention."""

    bias: Array | None = None
    is_transposed: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    addend: ir.Value | None = None  # what a Gemm adds, `beta` times, if that is no plain bias
    head: ir.Node | None = None  # a LayerNormalization that only this layer reads
    head_weights: tuple[Array, Array] | None = None
    tail: ir.Node | None = None  # a node that adds the bias, among other things
    tail_operands: Sequence[ir.Value | None] = ()  # its others

    @property
    def depth(self) -> int:
        return self.weight.shape[self.is_transposed]

    @property
    def width(self) -> int:
        return self.weight.shape[not self.is_transposed]

    def matrix(self) -> Array:
        stored = self.weight.numpy()
        matrix = stored.T if self.is_transposed else stored
        return matrix if self.alpha == 1 else matrix * np.float32(self.alpha)


def find_layers(graph: ir.Graph, context: Context) -> list[Layer]:
    """The float32 layers in and under a graph, in the order in which their results are computed."""
    places = {node: place for place, node in enumerate(context.nodes(graph))}
    layers = list(_Finder(context).layers(_reachable(graph, context)))
    for layer in layers:
        layer.place = places[layer.nodes[-1]]
    return sorted(layers, key=lambda layer: layer.place)


def _reachable(graph: ir.Graph, context: Context) -> Iterator[ir.Node]:
    """The nodes whose values `context.evaluate` can give."""
    for node in graph:
        if operator_of(node) in ("If", "Loop", "Scan"):
            for inner in context.subgraphs(node):
                yield from _reachable(inner, context)
        yield node


class _Finder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._claimed: set[ir.Node] = set()

    def layers(self, nodes: Iterable[ir.Node]) -> Iterator[Layer]:
        readers = {
            "Gather": self._table,
            "Conv": self._convolution,
            "MatMul": self._product,
            "Gemm": self._product,
            "Attention": self._attention,
        }
        for node in nodes:
            read = readers.get(operator_of(node))
            layer = read(node) if read else None
            if layer is None:
                continue
            if all(np.isfinite(block).all() for block in layer.weight.blocks()):
                self._claimed.update(layer.nodes)
                yield layer
            else:
                self._context.refuse(node, f"{node.op_type}'s weights are not all finite")

    def _floats(self, value: ir.Value | None) -> Const | None:
        const = self._context.const(value)
        return const if const and const.dtype == np.float32 and const.size else None

    def _matrix(self, value: ir.Value | None) -> Const | None:
        const = self._floats(value)
        return const if const and const.ndim == 2 and const.size >= _SMALLEST_MATRIX else None

    def _vector(self, value: ir.Value | None, size: int, rank: int = 1) -> Array | None:
        """A constant with `size` elements along its last axis, and at most `rank` axes."""
        const = self._floats(value)
        fits = const and const.size == size and const.shape[-1:] == (size,) and const.ndim <= rank
        return const.numpy().reshape(-1) if const and fits else None

    def _rank(self, value: ir.Value) -> int | None:
        shape = self._context.fact(value).shape
        return None if shape is None else len(shape)

    def _only_reader(self, value: ir.Value) -> ir.Node | None:
        uses = list(value.uses())
        if len(uses) != 1 or self._context.is_exposed(value):
            return None
        reader = uses[0].node
        is_free = reader.graph is value.graph and reader not in self._claimed
        return reader if is_free and len(reader.outputs) == 1 else None

    def _table(self, node: ir.Node) -> Table | None:
        table, indices = self._matrix(node.inputs[0]), node.inputs[1]
        if not table or indices is None or self._context.attr(node, "axis") not in (0, -2):
            return None
        return Table(node, [node], indices, table, self._rank(indices))

    def _convolution(self, node: ir.Node) -> Convolution | None:
        x, weight, bias = node.inputs[0], self._floats(node.inputs[1]), operand(node, 2)
        if x is None or not weight or (bias is not None and not self._floats(bias)):
            return None
        nodes = [node]
        for operators in (("Add",), ("Relu", "Clip"), ("MaxPool",)):
            reader = self._only_reader(nodes[-1].outputs[0])
            if reader and operator_of(reader) in operators and self._can_follow(reader):
                nodes.append(reader)
        return Convolution(node, nodes, x, weight, bias=self._vector(bias, weight.shape[0]))

    def _can_follow(self, node: ir.Node) -> bool:
        constants = [self._context.const(value) for value in node.inputs if value]
        return not any(constants) if node.op_type == "Add" else all(constants[1:])

    def _product(self, node: ir.Node) -> Product | None:
        x, stored = node.inputs[:2]
        if x is None or stored is None:
            return None
        is_transposed = bool(self._context.attr(node, "transB"))
        nodes, source = [node], stored.producer()
        if source and operator_of(source) == "Transpose":  # as for tied embeddings
            if self._context.attr(source, "perm") not in (None, [1, 0], (1, 0)):
                return None
            stored, is_transposed = source.inputs[0], not is_transposed
        if not (weight := self._matrix(stored)) or self._context.attr(node, "transA"):
            return None
        layer = Product(node, nodes, x, weight, is_transposed=is_transposed)
        self._add_head(layer)
        if node.op_type == "Gemm":
            layer.alpha = self._context.attr(node, "alpha")
        if (addend := operand(node, 2)) is None:
            self._add_tail(layer)
        elif (bias := self._vector(addend, layer.width, 2)) is not None:
            layer.bias = bias * np.float32(self._context.attr(node, "beta"))
        else:
            layer.addend, layer.beta = addend, self._context.attr(node, "beta")
        return layer

    def _attention(self, node: ir.Node) -> Product | None:
        x, weight = node.inputs[0], self._matrix(node.inputs[1])
        is_plain = node.domain == DOMAIN and node.attributes.keys() <= _PLAIN_ATTENTION
        has_more = any(operand(node, index) for index in (3, 4, 6)) or len(node.outputs) > 1
        if (
            x is None
            or not weight
            or not is_plain
            or has_more
            or not self._context.is_declared(node)
        ):
            return None
        bias = self._vector(operand(node, 2), weight.shape[1])
        if bias is None:
            return None
        layer = Product(node, [node], x, weight, bias=bias, tail=node)
        self._add_head(layer)
        return layer

    def _add_head(self, layer: Product) -> None:
        layer.rank = self._rank(layer.x)
        head = layer.x.producer()
        if head is None or operator_of(head) != "LayerNormalization" or len(head.outputs) > 1:
            return
        scale, shift = (self._vector(operand(head, index), layer.depth) for index in (1, 2))
        if operand(head, 2) is None:
            shift = np.zeros(layer.depth, np.float32)
        if scale is not None and shift is not None and self._only_reader(layer.x):
            layer.head, layer.head_weights = head, (scale, shift)
            layer.nodes.insert(0, head)

    def _add_tail(self, layer: Product) -> None:
        reader = self._only_reader(layer.output)
        if reader is None or operator_of(reader) not in ("Add", "Sum", "BiasGelu", "FastGelu"):
            return
        if reader.domain and not self._context.is_declared(reader):
            return
        for value in reader.inputs:
            if (bias := self._vector(value, layer.width, layer.rank or 1)) is not None:
                others = [each for each in reader.inputs if each is not layer.output]
                others.remove(value)
                layer.bias, layer.tail, layer.tail_operands = bias, reader, others
                layer.nodes.append(reader)
                layer.output = reader.outputs[0]
                return
