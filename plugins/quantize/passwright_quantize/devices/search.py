"""Choosing the types of each block: the cheapest by the target's costs that keep the budget."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import QDQ, Context, RuntimeFailure, Trait, UsageError, traits
from passwright_quantize import samples
from passwright_quantize.devices import probing
from passwright_quantize.devices.blocks import (
    IN_FLOATS,
    Block,
    Types,
    activations_of,
    bits_of,
    by_node,
    can_be_grouped,
    find_blocks,
    weight_of,
)
from passwright_quantize.devices.masks import Masks
from passwright_quantize.devices.plans import step_of
from passwright_quantize.devices.ranges import Extremes, Ranges
from passwright_quantize.devices.writing import Group, Writer
from passwright_quantize.measuring import accuracy
from passwright_quantize.measuring.accuracy import Gauge, Reading
from passwright_quantize.plans import QuantizationPlan
from passwright_quantize.search import Goal, empty_plan, gauge_for, record_errors

Choice: TypeAlias = Mapping[Block, Types]

_WIDE_OPSET = 21  # the first with 16-bit levels
_PRICES = np.geomspace(1e-4, 1e12, 321)  # of the square of the budget, in whole models' costs


def search(model: ir.Model, context: Context, goal: Goal) -> QuantizationPlan:
    """The model is left as it was."""
    plan, kept = empty_plan(context, goal), goal.keeper.nodes(context)
    plan.form = "groups"
    nodes = [node for node in model.graph if node not in kept and can_be_grouped(context, node)]
    if not nodes or not _types(model, context):
        plan.reason = f"it has no float32 node that {context.target.device} runs in integers"
        return plan
    layers = [node.outputs[0] for node in nodes if weight_of(context, node)]
    try:
        _Search(model, context, gauge_for(model, context, goal, layers), nodes).complete(plan, goal)
    except RuntimeFailure as error:
        raise UsageError(f"cannot quantize, since the runtime fails: {error}") from None
    return plan


def _types(model: ir.Model, context: Context) -> list[str]:
    """The first type that the target lists of each width."""
    widest = 16 if model.opset_imports[""] >= _WIDE_OPSET else 8
    usable = [name for name in context.target.quantized if not name.endswith("4")]
    return list(
        {bits_of(name): name for name in reversed(usable) if bits_of(name) <= widest}.values()
    )


class _Search:
    def __init__(
        self, model: ir.Model, context: Context, gauge: Gauge, nodes: Sequence[ir.Node]
    ) -> None:
        self._context, self._gauge, self._candidates = context, gauge, nodes
        self._extremes = Extremes(context, nodes, gauge)
        self._masks = Masks(context, model.graph, self._extremes.with_masks())
        self._nodes = dict.fromkeys(filter(self._has_ranges, nodes))
        self._blocks = find_blocks(context, self._nodes)
        self._costs = {b: b.options(context, _types(model, context)) for b in self._blocks}
        ranges = self._ranges(gauge.places)
        self._errors = probing.measure(context, gauge, self._blocks, ranges, self._masks)

    def _has_ranges(self, node: ir.Node) -> bool:
        """Whether the samples tell them: finite, and not only zeros in its results."""
        masks, places = self._masks, self._gauge.places
        known = (
            self._context.const(x) for x in QDQ.operands(node).values() if x not in masks.values
        )
        if node in masks.nodes or not all(
            np.isfinite(b).all() for c in known if c for b in c.blocks()
        ):
            return False
        for value in activations_of(self._context, node):
            ends = self._extremes.of(value, places, is_masked=value in masks.values)
            if not np.isfinite(ends).all() or not (ends.any() or value in masks.values):
                return False
        return True

    def _ranges(self, places: Sequence[int]) -> Ranges:
        return Ranges(self._context, self._nodes, self._extremes, self._masks, places)

    def complete(self, plan: QuantizationPlan, goal: Goal) -> None:
        """Blocks stay in floats only if the widest integers are too coarse."""
        found = self._cheapest(with_floats=False) or self._cheapest(with_floats=True)
        choice, readings = found or ({}, [])
        groups = self._groups(choice, self._gauge.places)
        power = 1 if self._context.decoding else 0.5
        errors = {b.layer or b.nodes[0]: sum(e) ** power for b, e in self._errors.items()}
        plan.layers = [
            step_of(self._context, node, groups.get(node), errors.get(node))
            for node in self._candidates
        ]
        plan.samples = dict.fromkeys(("calibration", "held_out"), len(self._gauge.places))
        if not groups:
            plan.reason = f"no choice of integers stays within {goal.budget:.3g}"
            return
        record_errors(plan, goal, readings, [])
        plan.size_ratio = self._size_ratio(groups)

    def _cheapest(self, *, with_floats: bool) -> tuple[Choice, list[Reading]] | None:
        choices = self._choices(with_floats)

        @functools.cache
        def readings(index: int) -> list[Reading]:
            return self._cross_validated(choices[index])

        def is_within(index: int) -> bool:
            return accuracy.bound(readings(index)) <= self._gauge.budget

        if not choices or not is_within(len(choices) - 1):
            return None
        index = bisect.bisect_left(range(len(choices) - 1), True, key=is_within)
        return choices[index], readings(index)

    def _choices(self, with_floats: bool) -> list[Choice]:
        """From the cheapest to the most exact: what the blocks take as the price of error rises."""
        costs = {
            block: {t: cost for t, cost in options.items() if with_floats or t != IN_FLOATS}
            or options
            for block, options in self._costs.items()
        }
        unit = sum(min(options.values()) for options in costs.values()) / self._gauge.budget**2
        choices: list[Choice] = []
        for price in _PRICES * unit:
            choice = {
                block: min(own, key=lambda t: own[t] + price * self._errors[block].of(t))
                for block, own in costs.items()
            }
            if choice not in choices[-1:] and by_node(choice):
                choices.append(choice)
        return choices

    def _groups(self, choice: Choice, places: Sequence[int]) -> dict[ir.Node, Group]:
        ranges, chosen, groups = self._ranges(places), by_node(choice), {}
        for node in filter(chosen.__contains__, self._nodes):
            types = chosen[node]
            types = types if Trait.LAYER in traits(node) else Types(types.activations)
            operands = QDQ.operands(node).items()
            ends = [ranges.around(node, types.of(place)).get(x) for place, x in operands]
            ends += map(ranges.around(node, types.activations).get, node.outputs)
            groups[node] = Group(types, ends)
        return groups

    def _cross_validated(self, choice: Choice) -> list[Reading]:
        """Each sample is run on a model whose ranges come from the others."""
        readings, places = [], self._gauge.places
        narrow = sum(t != IN_FLOATS and bits_of(t.activations) == 8 for t in choice.values())
        self._context.progress(f"trying {narrow} of {len(choice)} blocks in 8 bits")
        for fold in samples.folds(places):
            edit = self._context.edit(copy=True)
            others = [place for place in places if place not in fold]
            Writer(self._context, self._groups(choice, others)).write(edit)
            # onnxruntime would fuse some groups into kernels that round more than the device's.
            with self._gauge.reader(edit.model, reference=True, optimize=False) as read:
                readings += [read(place, fully=True) for place in fold]
        return readings

    def _size_ratio(self, groups: Mapping[ir.Node, Group]) -> float:
        before = after = 0
        for node in self._candidates:
            size = sum(c.size for c in map(self._context.const, QDQ.operands(node).values()) if c)
            types = groups[node].types if node in groups else Types("float32")
            before, after = (
                before + 32 * size,
                after + bits_of(types.weights or types.activations) * size,
            )
        return after / before if before else 1.0
