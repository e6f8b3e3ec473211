"""Putting each node between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import QDQ, Builder, Const, Context, Edit, Trait, traits
from passwright_quantize.devices.blocks import Types, bits_of, splits_weights, weight_of
from passwright_quantize.devices.ranges import Range, is_saturation
from passwright_quantize.forms import rounding
from passwright_quantize.layers import Array

_LARGEST_BIAS = 2**30  # in int32, beside the sum of the products
# From a sum to the result's levels. Kernels hold it in fixed point, where a dead channel's is 0.
_LEAST_MULTIPLIER = 2.0**-12  # over the number of the weights' levels
_MARGIN = 0.05  # of a range: a sum's coarse part must not saturate where the sum does not
_NORMALIZATIONS = ("LayerNormalization", "InstanceNormalization")
_KEEPING_LEVELS = Trait.RESHAPES | Trait.MOVES_DATA
_JOINING = ("Concat", "Pad")  # they move data, but from several sources


class Grid(NamedTuple):
    scale: np.float32
    zero: np.generic

    @classmethod
    def covering(cls, ends: Range, type_name: str) -> Grid:
        levels = np.iinfo(type_name)
        low, high = min(ends[0], 0.0), max(ends[1], 0.0)
        scale = max((high - low) / (levels.max - levels.min), 1e-12) if high > low else 1.0
        return cls(
            np.float32(scale), levels.dtype.type(levels.min + math.floor(0.5 - low / scale + 1e-6))
        )

    def codes(self, array: Array) -> Array:
        levels = np.iinfo(self.zero.dtype.name)
        with np.errstate(over="ignore"):
            steps = np.rint(array / self.scale) + int(self.zero)
        return np.asarray(steps.clip(levels.min, levels.max), levels.dtype)


@dataclasses.dataclass(frozen=True)
class Group:
    """All that is decided for one node. `ranges` has one for each float operand and then result."""

    types: Types
    ranges: Sequence[Range | None]


def keeps_levels(node: ir.Node) -> bool:
    """Whether the result has only elements of the first input, and so must have its scale."""
    is_copy = bool(traits(node) & _KEEPING_LEVELS) and node.op_type not in _JOINING
    return is_copy or node.op_type in ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")


def channel_axis(context: Context, node: ir.Node, weight: Const) -> int | None:
    """That of the output channels, if the device takes a scale for each."""
    if not context.target.qdq[node.op_type].per_channel or weight.ndim < 2:
        return None
    if node.op_type == "MatMul":
        return 1 if weight.ndim == 2 else None
    if node.op_type == "ConvTranspose":
        return 1 if context.attr(node, "group") == 1 else None
    return 0 if node.op_type == "Conv" or context.attr(node, "transB") else 1


def weight_scales(weight: Array, axis: int | None, type_name: str) -> Array:
    """In a shape that broadcasts against the weights."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    peaks = np.abs(weight).max(axis=others, keepdims=True)
    return rounding.usable(peaks / np.float32(np.iinfo(type_name).max))


class Writer:
    """It asks all its questions of the float model first, since the edit may change that one."""

    def __init__(self, context: Context, groups: Mapping[ir.Node, Group]) -> None:
        self._context, self._groups = context, groups
        self._reads = {node: list(context.inputs(node)) for node in groups}
        self._operands = {node: QDQ.operands(node) for node in groups}
        self._constants = {
            x: c for xs in self._reads.values() for x in xs if (c := context.const(x))
        }
        self._axes = {
            n: channel_axis(context, n, w) for n in groups if (w := weight_of(context, n))
        }
        self._splitting = {node for node in self._axes if splits_weights(context, node)}
        self._saturations = {node for node in groups if is_saturation(context, node)}
        self._copies = set(filter(keeps_levels, groups))
        self._codes: dict[tuple[ir.Value, Grid], ir.Value] = {}
        self._grids: dict[tuple[ir.Value, str], Grid] = {}  # of results, in their own type

    def write(self, edit: Edit) -> None:
        for node, group in self._groups.items():
            results = list(node.outputs)
            with edit.before(node) as op:
                codes = self._write_group(op, edit[node], node, group)
            if node not in self._saturations:
                _source(codes[0][0]).name = node.name
            for result, (value, grid) in zip(results, codes):
                self._codes[result, grid] = value
                self._grids[result, group.types.activations] = grid
                if edit[result].uses() or edit[result].is_graph_output():
                    edit.replace(result, functools.partial(_dequantized, value, grid))

    def _write_group(
        self, op: Builder, edited: ir.Node, node: ir.Node, group: Group
    ) -> list[tuple[ir.Value, Grid]]:
        type_name, operands = group.types.activations, self._operands[node]
        own = [Grid.covering(ends or (0, 0), type_name) for ends in group.ranges[len(operands) :]]
        inputs: list[Any] = list(self._reads[node])
        grids: dict[int, Grid] = {}
        for (place, x), ends in zip(operands.items(), group.ranges):
            if place == 2 and node.op_type in _NORMALIZATIONS and x in self._constants:
                inputs[2] = _bias(op, self._constants[x], grids[0].scale * grids[1].scale)
                continue
            if ends is None:
                ends = _range_of_constant(self._constants[x], node, group)
            codes, grids[place] = self._quantized(op, x, ends, group.types.of(place))
            if node in self._axes:
                return [self._layer(op, edited, node, group, (codes, grids[0]))]
            inputs[place] = _dequantized(codes, grids[place], op)
        if node in self._saturations and own == [grids[0]]:
            return [(codes, grids[0])]
        made = op.remake(edited, *inputs)
        results = made if isinstance(made, tuple) else (made,)
        own = [grids[0]] * len(own) if node in self._copies else own
        return [(op.QuantizeLinear(y, *grid), grid) for y, grid in zip(results, own)]

    def _quantized(
        self, op: Builder, x: ir.Value, ends: Range, type_name: str
    ) -> tuple[ir.Value, Grid]:
        """A result of another type is converted after its DequantizeLinear, once for all."""
        known = self._constants.get(x)
        grid = self._grids.get((x, type_name)) or Grid.covering(ends, type_name)
        if (x, grid) not in self._codes:
            if known:
                self._codes[x, grid] = op.constant(grid.codes(known.numpy()))
            else:
                self._codes[x, grid] = op.QuantizeLinear(x, *grid)
        return self._codes[x, grid], grid

    def _layer(
        self, op: Builder, edited: ir.Node, node: ir.Node, group: Group, x: tuple[ir.Value, Grid]
    ) -> tuple[ir.Value, Grid]:
        """A node with constant weights."""
        weight, bias = (self._constants.get(each) for each in (*self._reads[node][1:], None)[:2])
        assert weight is not None
        types, axis, (low, high) = group.types, self._axes[node], group.ranges[-1] or (0, 0)

        def product(array: Array, offsets: Const | None, kind: str, ends: Range) -> Any:
            grid = Grid.covering(ends, types.activations)
            operands, rest = _weights(op, array, offsets, axis, kind, (x[1].scale, grid.scale))
            y = op.remake(edited, _dequantized(x[0], x[1], op), *operands)
            return (op.QuantizeLinear(y, *grid), grid), rest

        if types.weights != "int16" or node not in self._splitting:
            return product(weight.numpy(), bias, types.weights or "int8", (low, high))[0]
        margin = _MARGIN * (high - low)
        coarse, rest = product(weight.numpy(), bias, "int8", (low - margin, high + margin))
        fine, _ = product(rest, None, "int8", ((low - high) / 2, (high - low) / 2))
        grid = Grid.covering((low, high), types.activations)
        total = op.Add(*(_dequantized(codes, own, op) for codes, own in (coarse, fine)))
        return op.QuantizeLinear(total, *grid), grid


def _weights(
    op: Builder,
    array: Array,
    bias: Const | None,
    axis: int | None,
    type_name: str,
    around: tuple[np.float32, np.float32],
) -> tuple[list[Any], Array]:
    """A layer's other operands, and what rounding leaves of its weights.

    `around` has the scales of its input and its result.
    """
    input_scale, result_scale = around
    finest = result_scale / input_scale * np.float32(_LEAST_MULTIPLIER / 2 ** bits_of(type_name))
    scales = np.maximum(weight_scales(array, axis, type_name), finest)
    if bias is not None:  # it must have the product of the two scales, and fit into int32
        sizes = np.abs(bias.numpy())
        largest = sizes.reshape(scales.shape) if sizes.size == scales.size else sizes.max()
        scales = np.maximum(scales, largest / input_scale / np.float32(_LARGEST_BIAS))
    codes = np.rint(array / scales).astype(type_name)
    rest, scales = array - codes * scales, scales.reshape(() if axis is None else -1)
    operand = op.DequantizeLinear(codes, scales, np.zeros(scales.shape, type_name), axis=axis)
    return [operand, bias and _bias(op, bias, input_scale * scales)], rest


def _range_of_constant(constant: Const, node: ir.Node, group: Group) -> Range:
    extremes = [(block.min(initial=0), block.max(initial=0)) for block in constant.blocks()]
    low, high = float(np.min(extremes)), float(np.max(extremes))
    if node.op_type in ("Add", "Sub") and (result := group.ranges[-1]):
        # Finer levels than the sum has gain nothing, and kernels lose digits to unlike scales.
        return min(low, result[0]), max(high, result[1])
    if node.op_type in _NORMALIZATIONS and bits_of(group.types.activations) > 8:
        return -max(-low, high), max(-low, high)  # symmetric, as other wide weights are
    return low, high


def _source(codes: ir.Value) -> ir.Node:
    """The node whose result they are."""
    quantizer = codes.producer()
    assert quantizer is not None
    return quantizer.predecessors()[0]


def _dequantized(codes: ir.Value, grid: Grid, op: Builder) -> Any:
    return op.DequantizeLinear(codes, *grid)


def _bias(op: Builder, bias: Const, scales: Any) -> Any:
    array = bias.numpy()
    if np.ndim(scales):
        array = np.broadcast_to(array, (1, len(scales))).reshape(-1)
    else:
        scales = np.maximum(scales, np.abs(array).max(initial=0) / np.float32(_LARGEST_BIAS))
    codes, zeros = np.rint(array / scales).astype(np.int32), np.zeros(np.shape(scales), np.int32)
    return op.DequantizeLinear(codes, scales, zeros, axis=0 if np.ndim(scales) else None)
