"""The range that each activation's levels must cover, from the samples."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import QDQ, Context, estimate
from passwright_quantize.devices.blocks import activations_of, bits_of
from passwright_quantize.devices.masks import MASKED, Masks
from passwright_quantize.layers import Array
from passwright_quantize.measuring.accuracy import Gauge

Range: TypeAlias = tuple[float, float]

_ELEMENTS_AT_ONCE = 48 << 20
_HEADROOM = 0.5  # for 8 bits: this much of the gap between the median sample's peak and the highest
_WIDE_HEADROOM = 2.0  # for 16 bits, which can spare one for inputs unlike the samples
_UNSEEN = 12.0  # Softmax gives a score that far below the lowest other one a weight of 6e-6
_LIMITS = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}


class Extremes:
    """Of each value on each sample: the lowest element, the lowest unmasked one, the highest."""

    def __init__(self, context: Context, nodes: Collection[ir.Node], gauge: Gauge) -> None:
        values = dict.fromkeys(x for node in nodes for x in activations_of(context, node))
        self._rows: dict[ir.Value, dict[int, Array]] = {value: {} for value in values}
        feeds = [(place, feed) for place in gauge.places for feed in gauge.feeds(place)]
        for part in _parts(context, list(values)):
            results = context.evaluate(part, (feed for _, feed in feeds))
            for (place, _), arrays in zip(feeds, results):
                context.progress(f"collecting ranges: sample {place + 1}")
                for value, array in zip(part, arrays):
                    self._add(self._rows[value], place, array)

    @staticmethod
    def _add(rows: dict[int, Array], place: int, array: Array) -> None:
        low, high = array.min(initial=0), array.max(initial=0)
        unmasked = low if low > MASKED else array.min(initial=0, where=array > MASKED)
        old = rows.get(place, np.zeros(3))
        rows[place] = np.append(np.minimum(old[:2], [low, unmasked]), np.maximum(old[2], high))

    def with_masks(self) -> set[ir.Value]:
        """The values that have held a number which hides a score."""
        return {x for x, rows in self._rows.items() if any(r[0] <= MASKED for r in rows.values())}

    def of(self, value: ir.Value, places: Sequence[int], *, is_masked: bool = False) -> Array:
        """A row of the two ends for each sample. Each range holds 0."""
        return np.array([self._rows[value][place] for place in places])[:, [int(is_masked), 2]]


def _parts(context: Context, values: Sequence[ir.Value]) -> Iterator[list[ir.Value]]:
    """Not all the activations of a large model fit into memory at once."""
    part: list[ir.Value] = []
    room = _ELEMENTS_AT_ONCE
    for value in values:
        size = estimate(math.prod(context.fact(value).shape or ()))
        if part and size > room:
            yield part
            part, room = [], _ELEMENTS_AT_ONCE
        part.append(value)
        room -= size
    yield part


def limits_of(context: Context, node: ir.Node) -> Range:
    """Those that the node's result keeps, whatever its input."""
    if node.op_type == "Clip":
        given = [context.const(each) for each in (*node.inputs, None, None)[1:3]]
        low, high = (None if each is None else float(each.item()) for each in given)
        return -math.inf if low is None else low, math.inf if high is None else high
    return (
        (0, math.inf)
        if node.op_type == "Relu"
        else _LIMITS.get(node.op_type, (-math.inf, math.inf))
    )


def is_saturation(context: Context, node: ir.Node) -> bool:
    """Whether a QuantizeLinear with the node's range does all that the node does."""
    if node.op_type not in ("Relu", "Clip") or not all(
        not x or context.const(x) for x in node.inputs[1:]
    ):
        return False
    low, high = limits_of(context, node)
    [x, *_] = QDQ.operands(node).values()
    return low <= 0 <= high and len(x.uses()) == 1 and not context.is_exposed(x)


class Ranges:
    """For the nodes that get groups, from the samples at `places`."""

    def __init__(
        self,
        context: Context,
        nodes: Collection[ir.Node],
        extremes: Extremes,
        masks: Masks,
        places: Sequence[int],
    ) -> None:
        self._context, self._extremes, self._masks, self._places = context, extremes, masks, places
        self._nodes = nodes

    def around(self, node: ir.Node, type_name: str) -> Mapping[ir.Value, Range]:
        """Of the node's activations, and of a constant that is a mask."""
        bits = bits_of(type_name)
        found = {x: self._of(x, bits) for x in activations_of(self._context, node)}
        if scores := self._masks.meetings.get(node):
            low, high = found[node.outputs[0]]
            found[node.outputs[0]] = low - _UNSEEN, high
            [mask] = (x for x in QDQ.operands(node).values() if x is not scores)
            top = found[scores][1] if scores in found else 0.0
            known = self._context.const(mask)
            highest = max(float(known.numpy().max()), 0.0) if known else found[mask][1]
            found[mask] = low - _UNSEEN - top, highest
        return found

    def _of(self, value: ir.Value, bits: int) -> Range:
        users, source = value.consumers(), value.producer()
        if len(users) == 1 and is_saturation(self._context, users[0]) and users[0] in self._nodes:
            return self._of(users[0].outputs[0], bits)
        ends = self._extremes.of(value, self._places, is_masked=value in self._masks.values)
        reach = np.abs(ends).max(axis=0)
        if bits > 8:
            reach = reach * _WIDE_HEADROOM
        else:
            reach = reach + _HEADROOM * (reach - np.median(np.abs(ends), axis=0))
        low, high = limits_of(self._context, source) if source else (-math.inf, math.inf)
        if source and source.op_type in _LIMITS and bits > 8:
            return low, high
        return max(-float(reach[0]), min(low, 0)), min(float(reach[1]), max(high, 0))
