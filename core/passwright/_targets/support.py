"""From what a target states to the tables by which nodes are judged."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable

import onnx_ir as ir

from passwright._device_ops.signature import TO_NCHW, TO_NHWC
from passwright._rewrite.queries import attr, need
from passwright._run.legality import Support
from passwright._targets.target import Conditions, Target, kernels_of, operator_names


def by_operator(tables: Iterable[Conditions]) -> dict[str, list[Callable[[ir.Node], object]]]:
    found = collections.defaultdict(list)
    for table in tables:
        for key, check in table.items():
            for name in operator_names([key]):
                found[name].append(check)
    return dict(found)


def support_of(target: Target) -> Support | None:
    """What the target says that it runs, or None if it says nothing."""
    if target.runs is None and not (target.avoids or target.conditions or target.tensors):
        return None
    runs = None if target.runs is None else frozenset(operator_names(target.runs))
    kernels = kernels_of(target)
    by_kernels: dict[str, Callable[[ir.Node], object]]
    by_kernels = dict.fromkeys(kernels.operators, kernels.check_alone)
    if kernels.changes_layout:  # those that do not cancel are then left to the CPU
        by_kernels.setdefault("Transpose", functools.partial(_need_layout_change, target))
    return Support(
        target.name,
        runs,
        {name: why for key, why in target.avoids.items() for name in operator_names([key])},
        by_operator([target.conditions]),
        target.tensors,
        {name: check for name, check in by_kernels.items() if name not in (runs or ())},
    )


def _need_layout_change(target: Target, node: ir.Node) -> None:
    is_layout = list(attr(node, "perm") or ()) in (TO_NHWC, TO_NCHW)
    need(is_layout, f"{target.name} does not run Transpose")
