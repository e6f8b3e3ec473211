"""How much error each block makes when its activations, or its weights, have only 8 bits."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, Edit
from passwright_quantize import samples
from passwright_quantize.devices.blocks import Block, Types, bits_of, second_types, weight_of
from passwright_quantize.devices.masks import Masks
from passwright_quantize.devices.ranges import Range, Ranges
from passwright_quantize.devices.writing import Grid, channel_axis, keeps_levels, weight_scales
from passwright_quantize.layers import Array
from passwright_quantize.measuring import accuracy
from passwright_quantize.recipes import FLOAT

_MOST_PROBES = 64  # of each kind; beyond that, neighbouring blocks share one
_SAMPLES = 3
_OFF = 2.0**-16  # of a step, which leaves a float as it is
_WORST = 1e6


class Errors(NamedTuple):
    """Squares of the outputs' error, which add up over the blocks."""

    activations: float
    weights: float

    def of(self, types: Types) -> float:
        """Each further bit halves an error."""
        if types.activations == FLOAT:
            return 0.0
        weights = self.weights / 4.0 ** (bits_of(types.weights or "int8") - 8)
        return self.activations / 4.0 ** (bits_of(types.activations) - 8) + weights


def measure(
    context: Context, gauge: accuracy.Gauge, blocks: Sequence[Block], ranges: Ranges, masks: Masks
) -> dict[Block, Errors]:
    """One model serves all probes: an input sets each block's steps, and weights can be fed."""
    edit = context.edit(copy=True)
    switches = edit.add_input("quantize.switches", ir.DataType.FLOAT, [2, len(blocks)])
    # A product of two activations may have a type of its own for the second, as for weights.
    narrow = {b for b in blocks if b.layer and _has_narrow_operand(context, b.layer)}
    for number, block in enumerate(blocks):
        _round_activations(edit, block, ranges, masks, (switches, number), block in narrow)
    weights = {block: weight for block in blocks if (weight := _weights_of(context, block))}
    fed = {block: edit[weight] for block, weight in weights.items()}
    edit.model.graph.inputs.extend(dict.fromkeys(fed.values()))
    places, size = samples.spread(gauge.places, _SAMPLES), math.ceil(len(blocks) / _MOST_PROBES)
    found = {}
    with gauge.reader(edit.model, reference=True) as read:

        def error(row: int, on: slice, arrays: Mapping[str, Array]) -> float:
            steps = np.full((2, len(blocks)), _OFF, np.float32)
            steps[row, on] = 1
            readings = [read(place, {switches.name or "": steps, **arrays}) for place in places]
            return min(accuracy.worst(readings), _WORST) ** 2

        for start in range(0, len(blocks), size):
            context.progress(f"probing blocks: {start + 1} of {len(blocks)}")
            bundle = blocks[start : start + size]
            rounded = {fed[b].name or "": _rounded(context, b) for b in bundle if b in weights}
            on, weighted = slice(start, start + size), (narrow | weights.keys()) & {*bundle}
            of_weights = error(1, on, rounded) / len(weighted) if weighted else 0.0
            of_activations = error(0, on, {}) / len(bundle)
            for block in bundle:
                own = of_weights * (block in weighted)
                is_table = block.layer is not None and block.layer.op_type == "Gather"
                found[block] = Errors(of_activations + own * is_table, own * (not is_table))
    return found


def _has_narrow_operand(context: Context, layer: ir.Node) -> bool:
    return not weight_of(context, layer) and any(second_types(context, layer))


def _weights_of(context: Context, block: Block) -> ir.Value | None:
    """Those of its layer, or the table of its lookup."""
    if block.layer is None:
        return None
    weight = block.layer.inputs[block.layer.op_type != "Gather"]
    return weight if weight and weight.is_initializer() and context.const(weight) else None


def _rounded(context: Context, block: Block) -> Array:
    weight = context.const(_weights_of(context, block))
    assert weight is not None and block.layer is not None
    is_table = block.layer.op_type == "Gather"
    axis = None if is_table else channel_axis(context, block.layer, weight)
    scales = weight_scales(weight.numpy(), axis, "int8")
    return np.rint(weight.numpy() / scales) * scales


def _round_activations(
    edit: Edit,
    block: Block,
    ranges: Ranges,
    masks: Masks,
    switch: tuple[ir.Value, int],
    is_narrow: bool,
) -> None:
    """Round what comes into the block for its own nodes alone, and the results of those nodes."""

    def rounded(x: ir.Value, ends: Range, op: Builder, row: int = 0) -> Any:
        step = op.Mul(op.GatherND(switch[0], [row, switch[1]]), Grid.covering(ends, "uint8").scale)
        return op.Mul(op.Round(op.Div(op.Max(x, ends[0]) if x in masks.values else x, step)), step)

    for node in block.nodes:
        found = ranges.around(node, "uint8")
        for place, x in enumerate(node.inputs):
            if x and x in found and x not in masks.values and x.producer() not in block.nodes:
                row = int(is_narrow and node is block.layer and place == 1)
                with edit.before(node) as op:
                    operand = rounded(x, found[x], op, row)
                edit[node].replace_input_with(place, operand)
        for y in () if keeps_levels(node) else filter(ir.Value.uses, node.outputs):
            edit.replace(y, functools.partial(rounded, y, found[y]))
