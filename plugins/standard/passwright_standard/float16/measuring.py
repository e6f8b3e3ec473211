"""The activations that float16 cannot hold, as seen when the model runs."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, UsageError, Value
from passwright_standard._common.messages import named
from passwright_standard.float16.magnitudes import (
    HUGE,
    LARGEST_COUNT,
    LARGEST_OFFSET,
    SINGLE,
    TINY,
)

_NEEDS_EVERY_ELEMENT = frozenset({"Log", "Reciprocal", "Sqrt"})
_ADVICE = "so activations may overflow in float16; give real inputs with --samples"


class Measurements:
    """What the user's samples show, or else generated inputs.

    `unfit` has the nodes that give or read a value which overflows or vanishes. `cancelling` has
    the sums and differences that are small beside their operands.
    """

    def __init__(self, graph: ir.Graph, nodes: Sequence[ir.Node], context: Context) -> None:
        results = (value for node in nodes for value in node.outputs if not context.const(value))
        fed = (value for value in graph.inputs if not value.is_initializer())
        values = [v for v in (*fed, *results) if v.name and context.fact(v).dtype == SINGLE]
        self.unfit: set[ir.Node] = set()
        self._peaks: dict[Value | None, float] = collections.defaultdict(float)
        for arrays in _runs(values, context) if values else ():
            for value, found in zip(values, arrays):
                for summary in found if isinstance(found, list) else [found]:
                    self._note(value, *summary.tolist())
        self.cancelling = set(filter(self._cancels, nodes))
        unseen = {value.graph for value in values} - {v and v.graph for v in self._peaks}
        if values and not context.samples:
            context.warn(f"no real input was seen, {_ADVICE}")
        elif owners := [n for n in nodes if not unseen.isdisjoint(context.subgraphs(n))]:
            context.warn(f"no sample reaches a subgraph of {named(owners)}, {_ADVICE}")

    def _note(self, value: Value, largest: float, fraction: float, smallest: float = 0) -> None:
        self._peaks[value] = max(self._peaks[value], largest)
        has_ids = largest > LARGEST_COUNT and not fraction
        if largest and (has_ids or not TINY <= (smallest or largest) <= largest <= HUGE):
            self.unfit.update(filter(None, (value.producer(), *value.consumers())))

    def _cancels(self, node: ir.Node) -> bool:
        if node.op_type not in ("Add", "Sub"):
            return False
        result, *operands = (self._peaks.get(v, 0) for v in (*node.outputs, *node.inputs))
        return 0 < result * LARGEST_OFFSET < max(operands)


def _runs(values: list[Value], context: Context) -> Iterator[list[Any]]:
    """For each run, a summary of each value. All of the values at once might not fit in memory."""
    edit, summaries = context.edit(copy=True), []
    for value in values:
        readers = edit[value].uses()
        with edit.after(value) as op:
            summaries.append(_summary(op, value))
            # onnxruntime would put off every summary to the end, unless the readers wait for it.
            no_axes = op.Shape(op.ReduceMax(summaries[-1], keepdims=0))
            later = op.Expand(value, no_axes) if op.has("Expand") else edit[value]
        for reader, index in readers:
            reader.replace_input_with(index, later)
    if context.samples:
        yield from context.evaluate(summaries, model=edit.model)
        return
    feeds = context.generated_samples(1)
    # A flag among the inputs mostly chooses a branch, which may not take the other inputs.
    flags = [name for name, x in (feeds[0] if feeds else {}).items() if _is_flag(x)]
    flipped: list[list[Any]] = [[{**feeds[0], name: ~feeds[0][name]}] for name in flags]
    for chosen in [feeds, *flipped] if feeds else ():
        with contextlib.suppress(UsageError):
            yield from context.evaluate(summaries, chosen, edit.model)


def _summary(op: Builder, value: Value) -> Value:
    """The largest size and the largest fraction, and if it matters the smallest size but 0."""
    sizes = op.Abs(op.Concat(op.Reshape(value, [-1]), np.zeros(1, np.float32), axis=0))
    if op.has("Where"):  # float16 holds the infinities of a mask as well
        sizes = op.Where(op.Less(sizes, np.inf), sizes, 0.0)
    found = [op.ReduceMax(sizes), op.ReduceMax(op.Sub(sizes, op.Floor(sizes)))]
    # Small elements beside ordinary ones do no harm, unless something divides by them.
    if any(
        user.op_type in _NEEDS_EVERY_ELEMENT or (user.op_type, index) == ("Div", 1)
        for user, index in value.uses()
    ):
        is_zero = op.Cast(op.Not(op.Greater(sizes, 0.0)), to=SINGLE)
        found.append(op.ReduceMin(op.Add(sizes, op.Mul(is_zero, found[0]))))
    return op.Concat(*found, axis=0)


def _is_flag(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype == bool and given.size == 1
