"""Sequences, optionals, and operators with subgraphs."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._check.recipes.arithmetic import axis_options
from passwright._check.site import Site
from passwright._rewrite.builder import Builder

_PLACES = (0, 1, -1)


def _construct(site: Site) -> None:
    for index in range(site.spread()):
        site.operand(index, site.shape)


def _empty(site: Site) -> None:
    site.attr("dtype", [int(ir.DataType.from_numpy(site.dtype))])


def _at_position(site: Site) -> None:
    site.operand(0, site.shape)
    if site.name == "SequenceInsert":
        site.operand(1, site.shape)
    index = 2 if site.name == "SequenceInsert" else 1
    site.setting(index, site.pick("place", _PLACES), optional=site.name != "SequenceAt")


def _whole(site: Site) -> None:
    site.operand(0, site.shape)


def _join(site: Site) -> None:
    site.operand(0, shape := site.of_rank(1))
    site.attr("axis", axis_options(len(shape)))
    site.attr("new_axis", (None, 1))


def _cut(site: Site) -> None:
    x = site.operand(0, site.of_rank(1))
    size = x.shape[site.attr("axis", [None, *axis_options(len(x.shape))]) or 0]
    site.setting(1, site.pick("lengths", [1, 2, [1, size - 1]]), optional=True)
    site.attr("keepdims", (None, 0, 1))


def _branches(site: Site) -> None:
    site.operand(0, (), bool, is_weight=True)
    x = site.free_input(site.shape, np.float32).value
    for name, operator in (("then_branch", "Relu"), ("else_branch", "Neg")):
        site.attrs[name] = site.op.subgraph(lambda op, o=operator: getattr(op, o)(x))


def _loop(site: Site) -> None:
    site.setting(0, site.pick("steps", (2, 1, 3, 0)))
    site.setting(1, True, bool, optional=True)
    state = site.operand(2, site.shape, np.float32)

    def step(op: Builder, number: ir.Value, goes_on: ir.Value, x: ir.Value) -> Any:
        new = op.Sub(op.Cast(number, to=ir.DataType.FLOAT), op.Tanh(x))
        return goes_on, new, op.Neg(new)

    inputs = ir.val("i", ir.DataType.INT64, []), ir.val("c", ir.DataType.BOOL, [])
    body = site.op.subgraph(step, *inputs, ir.val("h", ir.DataType.FLOAT, state.shape))
    site.attrs["body"], site.outputs = body, 2


def _scan(site: Site) -> None:
    state = site.operand(0, site.shape, np.float32)
    site.operand(1, (site.size("steps"), *state.shape), np.float32)

    def step(op: Builder, x: ir.Value, row: ir.Value) -> Any:
        return (new := op.Sub(row, op.Tanh(x))), op.Neg(new)

    inputs = (ir.val(name, ir.DataType.FLOAT, state.shape) for name in ("h", "row"))
    site.attrs["body"], site.outputs = site.op.subgraph(step, *inputs), 2
    site.attr("num_scan_inputs", [1])
    for name in ("scan_input_directions", "scan_output_directions"):
        site.attr(name, (None, [1]))


RECIPES = {
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
    "SequenceAt SequenceInsert SequenceErase": _at_position,
    "SequenceLength Optional OptionalGetElement OptionalHasElement": _whole,
    "ConcatFromSequence": _join,
    "SplitToSequence": _cut,
    "If": _branches,
    "Loop": _loop,
    "Scan": _scan,
}
