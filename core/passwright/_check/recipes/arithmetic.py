"""Elementwise operators, reductions, and those about which only a signature is known."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright._analysis.custom_ops import definition_of
from passwright._check.instance import DType, Shape
from passwright._check.site import Site

_Kind = onnx.defs.OpSchema.AttrType
_FLOATS = (None, 0.5, 2.0, 1.0, -0.5, 0.25, 0.0, 1.5)
_TYPES = ("float32", "int64", "float16", "int32", "float32", "float64", "bool", "uint8", "int8")
_WORDS: dict[str, Sequence[str]] = {"approximate": ("tanh", "none"), "direction": ("LEFT", "RIGHT")}
_SELECTING = ("Min", "Max", "Where")
_EXPONENTS = (2, 3, 1, -1, 0.5, -0.5, 4, 0, 1.5, -2, 5)


def operand_type(site: Site, index: int = 0) -> DType:
    """The wanted type if the operator takes it there, and otherwise one that it does."""
    if (schema := site.schema) is None:
        return site.dtype
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    variable = schema.inputs[min(index, len(schema.inputs) - 1)].type_str
    names = {f"tensor({ir.DataType.from_numpy(np.dtype(t)).name.lower()})": t for t in _TYPES}
    options = [names[each] for each in names if each in allowed.get(variable, [variable])]
    if variable == schema.outputs[0].type_str and site.dtype.name in options:
        return site.dtype
    return np.dtype(site.pick(("type", variable), [options[0], *options]))


def broadcast_to(site: Site, key: Any, shape: Shape, *, may_grow: bool = True) -> Shape:
    """One of the shapes that go with `shape` in an elementwise node."""
    ones = (1,) * len(shape)
    some = tuple(size if site.flag((key, axis)) else 1 for axis, size in enumerate(shape))
    options = [(), shape, shape[-1:], (*shape[1:2], *ones[2:]), (), (1,), ones, some, shape]
    options += [(*ones[:1], *shape[1:2], *ones[2:]), some[1:]]
    grown = [(1, *some), (2, *ones), tuple(3 if size == 1 else 1 for size in shape)]
    return site.pick((key, "broadcast"), options + grown * may_grow)


def elementwise(site: Site) -> None:
    is_variadic = site.name in ("Sum", "Mean", "Min", "Max")
    count = site.spread() if is_variadic else 3 if site.name == "Where" else 2
    # Operands that are computed may not come out as wanted, so the open ones are fitted to them.
    order = sorted(range(count), key=lambda index: (site.is_open(index), index == 0 and count == 3))
    if site.flag("swapped") and site.name != "PRelu" and site.is_open(order[0]):
        order.reverse()
    shape: Shape | None = None
    types: dict[str, DType] = {}
    for index in order:
        group = "condition" if site.name == "Where" and index == 0 else "data"
        dtype = types.get(group) or operand_type(site, index)
        own = site.shape if shape is None else shape
        if shape is not None and (site.is_open(index) or site.pick((index, "small"), (0, 0, 1))):
            own = broadcast_to(site, index, shape, may_grow=site.name != "PRelu")
        how: dict[str, Any] = {"is_weight": shape is not None, "is_bound": site.name in _SELECTING}
        if site.name == "Pow" and index == 1 and site.pick("usual exponent", (True, True, False)):
            how["data"] = np.full(own, site.pick("exponent", _EXPONENTS))
        found = site.operand(index, own, dtype, **how)
        shape = found.shape if shape is None else np.broadcast_shapes(shape, found.shape)
        types.setdefault(group, found.dtype)
    _any_attributes(site, len(shape or ()))
    if site.name == "Mod" and types["data"].kind == "f":
        site.attr("fmod", [1])


def by_signature(site: Site) -> None:
    first = site.operand(0, site.shape, operand_type(site))
    for index in range(1, _count_inputs(site)):
        shape = site.pick((index, "shape"), [first.shape, first.shape[-1:], ()])
        site.optional(index, shape, operand_type(site, index), is_optional=index >= _least(site))
    _any_attributes(site, len(first.shape))


def _least(site: Site) -> int:
    return site.schema.min_input if site.schema else 2


def _count_inputs(site: Site) -> int:
    return min(site.schema.max_input, 4) if site.schema else 4


def _any_attributes(site: Site, rank: int) -> None:
    if site.declared is not None:
        for name, attribute in definition_of(site.declared).attributes.items():
            choices = [each for each in typing.get_args(attribute.type) if isinstance(each, str)]
            options = {float: _FLOATS[1:], int: (1, 0, 2)}.get(
                attribute.type, choices or _WORDS.get(name, ())
            )
            site.attr(name, [*([] if attribute.required else [None]), *options] or [None])
    for name, each in site.schema.attributes.items() if site.schema else ():
        kind = each.type
        if kind == _Kind.FLOAT and name != "seed":
            site.attr(name, [*_FLOATS, *map(float, site.vocabulary.numbers[:6])])
        elif name == "axis":
            site.attr(name, axis_options(rank))
        elif kind == _Kind.INT and name not in ("seed", "saturate", "stash_type"):
            site.attr(name, (None, 0, 1))
        elif name in _WORDS:
            site.attr(name, _WORDS[name] if each.required else [None, *_WORDS[name]])


def axis_options(rank: int) -> list[int]:
    return [*range(rank - 1, -1, -1), -1, -1, *range(-rank, -1)]


def some_axes(site: Site, rank: int, key: str = "axes") -> list[int]:
    """In any order, and counted from either end."""
    options = [[rank - 1], list(range(2, rank)), [a for a in range(rank) if site.flag((key, a))]]
    axes = site.pick(key, [*options, options[2], [0], [1], options[2][::-1]])
    axes = [axis for axis in axes if 0 <= axis < rank] or [0]
    return [axis - rank for axis in axes] if site.flag((key, "from the end")) else axes


def reduction(site: Site) -> None:
    x = site.operand(0, site.of_rank(1), operand_type(site))
    site.setting(1, some_axes(site, len(x.shape)), optional=True)
    site.attr("keepdims", (None, 0, 1))
    site.attr("noop_with_empty_axes", (None, None, None, 1))


def along_axis(site: Site) -> None:
    x = site.operand(0, site.of_rank(1), operand_type(site))
    _any_attributes(site, len(x.shape))
    if site.name == "LpNormalization":
        site.attr("p", (None, 1, 2))


def _clip(site: Site) -> None:
    x = site.operand(0, site.shape, operand_type(site))
    for index, usual in ((1, (0, -1, 1)), (2, (6, 1, 2, 0))):
        data = site.pick((index, "bound"), [*usual, None, None])
        site.optional(index, (), x.dtype, data=data, is_weight=True, is_bound=True)


def _cast(site: Site) -> None:
    site.operand(0, site.shape, site.pick("from", (site.dtype, *_TYPES)))
    if site.name == "CastLike":
        site.operand(1, site.pick("like", [(), site.shape]))
    else:
        site.attr("to", [int(ir.DataType.from_numpy(site.dtype))])


def _dropout(site: Site) -> None:
    x = site.operand(0, site.shape, operand_type(site))
    site.setting(1, site.pick("ratio", (0.5, 0)), x.dtype, optional=True)
    site.setting(2, False, bool, optional=True)


def _cumulative(site: Site) -> None:
    x = site.operand(0, site.of_rank(1), operand_type(site))
    site.setting(1, site.pick("axis", axis_options(len(x.shape))))
    _any_attributes(site, 0)


def _triangle(site: Site) -> None:
    site.operand(0, site.of_rank(2))
    site.setting(1, site.pick("diagonal", (0, 1, -1, 2, -3, 100)), optional=True)
    site.attr("upper", (None, 0, 1))


def _top(site: Site) -> None:
    x = site.operand(0, site.of_rank(1), operand_type(site))
    along_size = x.shape[site.attr("axis", axis_options(len(x.shape))) or -1]
    site.setting(1, [site.pick("k", range(1, min(along_size, x.shape[-1]) + 1))])
    site.attr("largest", (None, 0, 1))


def _grid(site: Site, first: int, shape: Shape, dtype: Any) -> None:
    """A scale and a zero point, for the whole tensor or along an axis."""
    axis = site.attr("axis", [None, *axis_options(len(shape))]) if shape else None
    sizes = () if axis is None or site.flag("one scale") else (shape[axis],)
    scales = np.resize(site.pick("scales", ([0.5, 0.25], [0.1, 0.03], [1.0])), sizes)
    scale = site.operand(first, sizes, np.float32, data=scales)
    site.setting(
        first + 1,
        np.resize(site.pick("zeros", ([0], [3, 1], [100])), scale.shape),
        dtype,
        optional=True,
    )


def _quantize(site: Site) -> None:
    x = site.operand(0, site.shape, np.float32)
    _grid(
        site,
        1,
        x.shape,
        site.dtype if site.dtype.itemsize == 1 else site.pick("codes", ("u1", "i1")),
    )


def _dequantize(site: Site) -> None:
    x = site.operand(
        0, site.shape, site.pick("codes", ("u1", "i1", "i1", "i4")), is_weight=site.flag("weights")
    )
    _grid(site, 1, x.shape, x.dtype)


RECIPES = {
    "Clip": _clip,
    "Cast CastLike": _cast,
    "Dropout": _dropout,
    "CumSum": _cumulative,
    "Trilu": _triangle,
    "TopK": _top,
    "ArgMax ArgMin": along_axis,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
}
