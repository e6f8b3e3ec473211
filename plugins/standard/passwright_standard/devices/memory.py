"""Cutting a group of nodes into parts that each fit into a device's memory."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright import Context, Value, estimate
from passwright_standard.devices.dataflow import is_needed_outside
from passwright_standard.devices.grouping import Group


def bytes_of(context: Context, value: Value) -> int:
    """An estimate where sizes are dynamic."""
    fact = context.fact(value)
    width = 4 if fact.dtype is None else fact.dtype.itemsize
    return math.ceil(estimate(math.prod(fact.shape or ())) * width)


def memory_of(context: Context, nodes: Sequence[ir.Node]) -> int:
    """The weights, and the most that other tensors take at once, if the nodes run in this order.

    Inputs are there from the start, and outputs stay to the end. What a node computes from weights
    alone, as a DequantizeLinear does, is the device's view of those weights and takes no room.
    """
    members, weights, views = set(nodes), set[Value](), set[Value]()
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for step, node in enumerate(nodes):
        weights.update(value for value in node.inputs if value and context.const(value))
        operands = [v for v in node.inputs if v and v not in weights and v not in views]
        if not operands:
            views.update(node.outputs)
            continue
        for value in operands:
            first.setdefault(value, 0)
            last[value] = max(last.get(value, 0), step)
        for value in node.outputs:
            first[value] = step
            last[value] = len(nodes) if is_needed_outside(context, value, members) else step
    changes = collections.Counter[int]()
    for value, step in first.items():
        changes[step] += bytes_of(context, value)
        changes[last[value] + 1] -= bytes_of(context, value)
    peak = max(itertools.accumulate(changes[step] for step in range(len(nodes))), default=0)
    return peak + sum(bytes_of(context, value) for value in weights)


def within(context: Context, units: Sequence[Group], limit: int) -> Iterator[Group]:
    """Runs of `units`, each about as long as fits. A unit is never cut, and fits by itself."""
    while units:
        count = _longest_fit(context, units, limit)
        yield _joined(units[:count])
        units = units[count:]


def _longest_fit(context: Context, units: Sequence[Group], limit: int) -> int:
    fitting, too_many = 1, len(units) + 1
    while too_many - fitting > 1:
        count = len(units) if too_many > len(units) else (fitting + too_many) // 2
        if memory_of(context, _joined(units[:count])) <= limit:
            fitting = count
        else:
            too_many = count
    return fitting


def _joined(units: Sequence[Group]) -> Group:
    return [node for unit in units for node in unit]
