"""Evening out the channels between convolutions, so that one scale suits them all.

The factors go into the weights on both sides, and so cost nothing when the model runs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright import Context
from passwright_quantize.layers import Array, Convolution, Layer, operand, operator_of
from passwright_quantize.measuring.statistics import Channels, balance, tempered

# A positive factor for each channel passes through these.
_TRANSPARENT = (
    "Relu",
    "LeakyRelu",
    "Add",
    "MaxPool",
    "AveragePool",
    "GlobalAveragePool",
    "Flatten",
)

Originals = dict[ir.Value, ir.TensorProtocol | None]


@dataclasses.dataclass
class Stream:
    """Values that must share their factors, and the nodes with weights that write and read them."""

    name: str
    values: dict[ir.Value, None] = dataclasses.field(default_factory=dict)
    writers: list[ir.Node] = dataclasses.field(default_factory=list)
    readers: list[ir.Node] = dataclasses.field(default_factory=list)

    @property
    def width(self) -> int:
        return len(_weight(self.writers[0]))


def find_streams(layers: Sequence[Layer], context: Context) -> Iterator[Stream]:
    seen: set[ir.Value] = set()
    for layer in layers:
        if isinstance(layer, Convolution) and layer.node.outputs[0] not in seen:
            stream = _flood(layer.node.outputs[0])
            seen.update(stream.values)
            if _can_scale(stream, context):
                yield stream


def _flood(start: ir.Value) -> Stream:
    stream, pending = Stream(start.name or ""), [start]
    while pending:
        value = pending.pop()
        if value in stream.values:
            continue
        stream.values[value] = None
        for node in filter(None, [value.producer(), *value.consumers()]):
            if operator_of(node) in _TRANSPARENT:
                pending += filter(None, [*node.inputs, node.outputs[0]])
            else:
                (stream.writers if node is value.producer() else stream.readers).append(node)
    return stream


def _can_scale(stream: Stream, context: Context) -> bool:
    def owns(node: ir.Node, index: int) -> bool:
        value = operand(node, index)
        is_stored = value and context.const(value) and value.is_initializer()
        return bool(
            value and is_stored and len(value.uses()) == 1 and not context.is_exposed(value)
        )

    for value in stream.values:
        node = value.producer()
        if node is None or context.is_exposed(value) or node.graph is not value.graph:
            return False
        if node.op_type == "Flatten":  # after it, the channels are the last axis
            has_only_gemms = all(reader.op_type == "Gemm" for reader in value.consumers())
            if context.attr(node, "axis") != 1 or not has_only_gemms:
                return False
    nodes = [*stream.writers, *stream.readers]
    if not all(owns(node, 1) and node.graph is nodes[0].graph for node in nodes):
        return False
    if not all(
        operator_of(n) == "Conv" and (not operand(n, 2) or owns(n, 2)) for n in stream.writers
    ):
        return False
    if len({(len(_weight(node)), _weight(node).ndim) for node in stream.writers}) > 1:
        return False
    return all(
        operator_of(node) in ("Conv", "Gemm")
        and not context.attr(node, "transA")
        and operand(node, 2) not in stream.values
        and _input_width(node) == stream.width
        for node in stream.readers
    )


def _weight(node: ir.Node, index: int = 1) -> Array:
    value = node.inputs[index]
    assert value is not None and value.const_value is not None
    return value.const_value.numpy()


def _by_input(node: ir.Node) -> Array:
    """A reader's weights as `[group, output, input, position]`."""
    weight = _weight(node)
    if node.op_type == "Gemm":
        return (weight if node.attributes.get_int("transB", 0) else weight.T)[None, :, :, None]
    groups = node.attributes.get_int("group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _input_width(node: ir.Node) -> int:
    groups, _, inputs, _ = _by_input(node).shape
    return groups * inputs


def choose_factors(stream: Stream, planes: Mapping[ir.Value, Channels]) -> Array | None:
    known = [planes[value] for value in stream.values if value in planes]
    if not known or not stream.readers or not all(each.is_usable for each in known):
        return None
    peaks = np.max([np.maximum(-each.low, each.high) for each in known], axis=0)
    norms = [np.square(_by_input(node)).sum((1, 3)).reshape(-1) for node in stream.readers]
    weights = np.sqrt(np.sum([each / (each.mean() + 1e-30) for each in norms], axis=0))
    return balance(tempered(peaks), weights)


def scale(stream: Stream, factors: Array, originals: Originals) -> None:
    """Multiply the stream's channels by `factors`. `originals` gets the weights as they were."""

    def store(value: ir.Value | None, array: Array) -> None:
        assert value is not None
        originals.setdefault(value, value.const_value)
        value.const_value = ir.Tensor(np.ascontiguousarray(array), name=value.name)

    for node in stream.writers:
        weight = _weight(node)
        store(node.inputs[1], weight * factors.reshape(-1, *[1] * (weight.ndim - 1)))
        if operand(node, 2):
            store(node.inputs[2], _weight(node, 2) * factors)
    for node in stream.readers:
        weight = _by_input(node)
        weight = weight / factors.reshape(len(weight), 1, -1, 1)
        if node.op_type == "Gemm" and not node.attributes.get_int("transB", 0):
            weight = weight[0, :, :, 0].T
        store(node.inputs[1], weight.reshape(_weight(node).shape))
