"""From what a target states to the tables by which nodes are judged."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable

import onnx_ir as ir

from passwright._device_ops.groups import Group, QuantizedGroups
from passwright._device_ops.layouts import Blocked
from passwright._ir.traits import Trait
from passwright._rewrite.queries import attr, const, need, rank, traits
from passwright._run.legality import Support
from passwright._targets.target import (
    Conditions,
    Target,
    kernels_of,
    operator_names,
    qdq_of,
    single_operators,
)


def by_operator(tables: Iterable[Conditions]) -> dict[str, list[Callable[[ir.Node], object]]]:
    found = collections.defaultdict(list)
    for table in tables:
        for key, check in table.items():
            for name in operator_names([key]):
                found[name].append(check)
    return dict(found)


def support_of(target: Target) -> Support | None:
    """What the target says that it runs, or None if it says nothing."""
    limits = target.avoids, target.conditions, target.faults, target.tensors
    if target.runs is None and not any(limits):
        return None
    runs = None if target.runs is None else frozenset(single_operators(target))
    kernels = kernels_of(target)
    by_kernels: dict[str, Callable[[ir.Node], object]]
    by_kernels = dict.fromkeys(kernels.operators, kernels.check_alone)
    if kernels.layouts:  # those that do not cancel are then left to the CPU
        by_kernels.setdefault("Transpose", functools.partial(_need_layout_change, target))
    if any(isinstance(each, Blocked) for each in kernels.layouts):
        by_kernels.setdefault("Reshape", functools.partial(_need_block_change, target))
    conditions = by_operator([target.conditions])
    groups: list[Group | QuantizedGroups] = [g for g in target.runs or () if isinstance(g, Group)]
    if qdq := qdq_of(target):
        groups.append(
            QuantizedGroups(qdq, target.quantized, by_operator([target.conditions, target.faults]))
        )
        by_kernels = dict.fromkeys(qdq, _may_be_quantized) | by_kernels
    finders = collections.defaultdict(list)
    for each in groups:
        for name in each.operators:
            finders[name].append(each.members)
    return Support(
        target.name,
        runs,
        {name: why for key, why in target.avoids.items() for name in operator_names([key])},
        conditions,
        target.tensors,
        {name: check for name, check in by_kernels.items() if name not in (runs or ())},
        groups=dict(finders),
        faults=by_operator([target.faults]),
    )


def _may_be_quantized(node: ir.Node) -> None:
    """Until the lowering ends, a node in floats is legal if it would be so in a Q/DQ group."""
    if Trait.LAYER in traits(node) and (bias := (*node.inputs, None, None)[2]):
        source = bias.producer()
        is_quantized = source is not None and Trait.DEQUANTIZES in traits(source)
        need(is_quantized or const(bias), f"{node.op_type}'s bias is not constant")


def _need_layout_change(target: Target, node: ir.Node) -> None:
    known = [each for layout in kernels_of(target).layouts for each in layout.permutations]
    need(list(attr(node, "perm") or ()) in known, f"{target.name} does not run Transpose")


def _need_block_change(target: Target, node: ir.Node) -> None:
    ranks = {rank(value) for value in (node.inputs[0], node.outputs[0]) if value}
    need(ranks == {4, 5}, f"{target.name} does not run Reshape")
