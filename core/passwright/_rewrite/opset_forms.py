"""Writing an operator's newest form as a model's own opset needs it, or refusing to."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright._ir.canonical_ops import NEWEST_OPSET, SOFTMAXES, defaults_of, moved_attributes
from passwright._run.workspace import Workspace
from passwright._shapes import dims
from passwright._shapes.facts import Fact
from passwright._support.errors import Refusal

Schema = onnx.defs.OpSchema


@functools.cache
def type_variables(schema: Schema) -> tuple[tuple[str, frozenset[str]], ...]:
    """For each input, the name of its type and the types that this may be."""
    # `FormalParameter.types` raises in onnx 1.20.
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    names = [each.type_str for each in schema.inputs]
    return tuple((name, frozenset(allowed.get(name, [name]))) for name in names)


@functools.cache
def _attribute_types(schema: Schema) -> dict[str, ir.AttributeType]:
    return {
        name: ir.AttributeType[str(each.type).rpartition(".")[2]]
        for name, each in schema.attributes.items()
    }


@functools.cache
def _required_attributes(schema: Schema) -> frozenset[str]:
    newest = onnx.defs.get_schema(schema.name, NEWEST_OPSET).attributes
    return frozenset(
        n
        for n, each in schema.attributes.items()
        if each.required and n in newest and newest[n].required
    )


def adapt(
    workspace: Workspace,
    schema: Schema,
    opset: int,
    inputs: list[ir.Value | None],
    attrs: dict[str, Any],
    outputs: int,
) -> list[ir.Attr]:
    """Adjust `inputs` in place, and return the node's attributes."""
    op, first = schema.name, inputs[0] if inputs else None
    shape = None if first is None else workspace.shapes[first].shape
    if op == "Split":
        _split_evenly(attrs, inputs, shape, opset, outputs)
    if names := moved_attributes(op, opset):
        _move_to_attributes(workspace, op, opset, names, inputs, attrs)
    if op in SOFTMAXES and opset < 13:
        axis = attrs.setdefault("axis", -1)
        if axis != -1 and (shape is None or axis != len(shape) - 1):
            raise Refusal(f"{op} works only on the last axis before opset 13")
    if opset < 8 and op in ("Min", "Max", "Sum", "Mean"):
        shapes = {workspace.shapes[value].shape for value in inputs if value is not None}
        if len(inputs) > 1 and (len(shapes) > 1 or None in shapes):
            raise Refusal(f"{op} broadcasts from opset 8")
    if opset < 11:
        _count_axes_from_front(op, attrs, shape)
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise Refusal(f"{op} does not take {len(inputs)} inputs at opset {opset}")
    _check_types(schema, opset, [None if v is None else workspace.shapes[v] for v in inputs])
    for name in _required_attributes(schema) - attrs.keys():
        raise TypeError(f"{op} needs the attribute {name!r}")
    types, attributes = _attribute_types(schema), []
    for name, value in attrs.items():
        if name in types:
            attributes.append(_attribute(name, value, types[name]))
        elif name not in onnx.defs.get_schema(op, NEWEST_OPSET).attributes:
            raise TypeError(f"{op} has no attribute {name!r}")
        elif value != defaults_of("", op, NEWEST_OPSET).get(name):
            raise Refusal(f"{op} has no attribute {name!r} at opset {opset}")
    return attributes


def _attribute(name: str, value: Any, kind: ir.AttributeType) -> ir.Attr:
    if isinstance(value, np.dtype):
        value = ir.DataType.from_numpy(value)
    elif isinstance(value, np.ndarray | np.generic):
        value = ir.Tensor(np.asarray(value)) if kind is ir.AttributeType.TENSOR else value.tolist()
    if isinstance(value, dims.Expr) or (
        isinstance(value, list | tuple) and any(isinstance(each, dims.Expr) for each in value)
    ):
        raise Refusal(f"{name} depends on a dynamic size")
    return ir.Attr(name, kind, value)


def _split_evenly(
    attrs: dict[str, Any],
    inputs: Sequence[ir.Value | None],
    shape: Sequence[dims.Dim] | None,
    opset: int,
    outputs: int,
) -> None:
    if len(inputs) > 1:
        return
    if opset >= 18:
        attrs["num_outputs"] = outputs
    elif attrs.pop("num_outputs", None) and (
        shape is None or dims.exact_quotient(shape[attrs.get("axis", 0)], outputs) is None
    ):
        raise Refusal("Split cuts only equal parts before opset 18")


def _move_to_attributes(
    workspace: Workspace,
    op: str,
    opset: int,
    names: Sequence[str],
    inputs: list[ir.Value | None],
    attrs: dict[str, Any],
) -> None:
    for index, value in enumerate(inputs[1:]):
        const = None if value is None else workspace.editor.const(value)
        if value is None or (op == "Slice" and index == 3 and const and const.is_all(1)):
            continue
        if const is None or index >= len(names):
            raise Refusal(f"{op} takes only constant parameters at opset {opset}")
        is_number = op in ("Clip", "TopK", "Dropout") or names[index] == "value"
        setting = const.item() if is_number else const.numpy().reshape(-1).tolist()
        if isinstance(setting, float) and float(np.float32(setting)) != setting:
            raise Refusal(f"{op} holds its parameters in single precision at opset {opset}")
        attrs[names[index]] = setting
    del inputs[1:]


def _count_axes_from_front(
    op: str, attrs: dict[str, Any], shape: Sequence[dims.Dim] | None
) -> None:
    for name in attrs.keys() & {"axis", "axes"}:
        axes = np.array(attrs[name])
        if (axes < 0).any():
            if shape is None:
                raise Refusal("negative axes need opset 11")
            rank = len(shape) + (axes.size if op == "Unsqueeze" else 0)
            attrs[name] = np.where(axes < 0, axes + rank, axes).tolist()


def _check_types(schema: Schema, opset: int, facts: Sequence[Fact | None]) -> None:
    variables, bound = type_variables(schema), dict[str, ir.DataType]()
    for index, fact in enumerate(facts):
        if fact is None or fact.dtype is None:
            continue
        variable, allowed = variables[min(index, len(variables) - 1)]
        if f"tensor({fact.dtype.name.lower()})" not in allowed:
            raise Refusal(f"{schema.name} does not take {fact.dtype.name} at opset {opset}")
        if bound.setdefault(variable, fact.dtype) != fact.dtype and schema.name != "Loop":
            raise Refusal(f"{schema.name} would mix {bound[variable].name} and {fact.dtype.name}")
