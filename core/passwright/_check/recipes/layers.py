"""Products, normalizations, recurrent layers and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from passwright._check.instance import Shape
from passwright._check.recipes.arithmetic import axis_options, broadcast_to, operand_type
from passwright._check.recipes.windows import convolution_operands
from passwright._check.site import Site

_FACTORS = (None, None, 0.5, 2.0, 1.0, -1.0, 0.0)
_EPSILONS = (None, 1e-3, 0.5)
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bij,bkj->bik", "ij,kj->ik", "...ij,...jk->...ik", "ij,jk"),
    *("bhid,bhjd->bhij", "bij,jk->bik", "ij,ij->i", "i,j->ij", "ij,jk->ki", "bi,bj->b"),
    *("ij->ji", "ij->i"),
)  # fmt: skip


def _product_operands(site: Site, types: Sequence[object], place: int) -> int:
    """The two operands of a MatMul, the second at `place`. Returns the result's columns."""
    *front, columns = site.of_rank(1)
    left, right = site.fixed(0), site.fixed(place)
    depth = right.shape[-2] if right and right.shape[1:] else site.size("depth")
    a = left or site.operand(0, (*front, depth), types[0])
    site.operands[0], depth = a, a.shape[-1]
    batch = site.pick(
        "batch", [a.shape[:-2], (), a.shape[:-2], (), (1,) * len(a.shape[:-2]), (2, *a.shape[:-2])]
    )
    is_vector = site.pick("vector", [False] * 9 + [True])
    shape = (depth,) if is_vector else (*batch, depth, columns)
    return site.operand(place, shape, types[1] or a.dtype, is_weight=True).shape[-1]


def _matmul(site: Site) -> None:
    _product_operands(site, (operand_type(site), None), 1)
    if site.name == "FusedMatMul":
        site.attr("alpha", _FACTORS[:-1])


def _gemm(site: Site) -> None:
    rows, columns = site.of_rank(2, 2)
    turns_a, turns_b = (site.attr(name, (None, None, 1)) for name in ("transA", "transB"))
    depth = site.size("depth")
    a = site.operand(0, (depth, rows) if turns_a else (rows, depth), operand_type(site))
    depth, rows = a.shape if turns_a else a.shape[::-1]
    b = site.operand(1, (columns, depth) if turns_b else (depth, columns), a.dtype, is_weight=True)
    result = rows, b.shape[0 if turns_b else 1]
    site.optional(2, broadcast_to(site, "bias", result, may_grow=False), a.dtype, is_weight=True)
    site.attr("alpha", _FACTORS)
    site.attr("beta", _FACTORS)


def _einsum(site: Site) -> None:
    count = site.spread()
    equation = site.attr("equation", [each for each in _EQUATIONS if each.count(",") == count - 1])
    for index, term in enumerate(equation.partition("->")[0].replace("...", "z").split(",")):
        site.operand(index, [site.size(label) for label in term], operand_type(site))


def _integer_layer(site: Site) -> None:
    """MatMulInteger and ConvInteger, or the same with scales."""
    types = site.pick("codes", [("u1", "u1"), ("u1", "i1"), ("i1", "i1")])
    is_linear = site.name.startswith("QLinear")
    place = 3 if is_linear else 1
    if "Conv" in site.name:
        columns, _ = convolution_operands(site, types, place)
    else:
        columns = _product_operands(site, types, place)
    by_column = (columns,) if site.flag("by column") else ()
    zeros: list[Any] = [
        site.pick("zero", (0, 3)),
        np.full(() if "Conv" in site.name else by_column, site.pick("weights' zero", (0, 2))),
    ]
    scales = [0.05, np.full(by_column, 0.125)]
    if is_linear:
        for index, data, dtype in zip(
            (1, 2, 4, 5, 6, 7),
            (scales[0], zeros[0], scales[1], np.resize(zeros[1], by_column), 0.73, 5),
            ("f4", types[0], "f4", types[1], "f4", types[0]),
        ):
            site.setting(index, data, dtype)
        return
    first = 2
    if site.name == "MatMulIntegerToFloat":
        site.setting(2, scales[0], "f4")
        site.setting(3, scales[1], "f4")
        first = 4
    for index, (data, dtype) in enumerate(zip(zeros, types), first):
        site.setting(index, data, dtype, optional=True)


def _by_channel(site: Site) -> None:
    x = site.operand(
        0, site.of_rank(2 if site.name == "BatchNormalization" else 3), operand_type(site)
    )
    for index in range(1, 5 if site.name == "BatchNormalization" else 3):
        site.operand(index, x.shape[1:2], x.dtype, is_weight=True, is_positive=index == 4)
    site.attr("epsilon", _EPSILONS)
    if site.name == "GroupNormalization":
        site.attr("num_groups", [n for n in (2, x.shape[1], 1) if x.shape[1] % n == 0])


def _by_element(site: Site) -> None:
    x = site.operand(0, site.of_rank(1), operand_type(site))
    axis = site.attr("axis", [None, None, *axis_options(len(x.shape))]) if site.schema else None
    sizes = x.shape[-1 if axis is None else axis :]
    site.optional(1, sizes, x.dtype, is_weight=True, is_optional=site.schema is None)
    if site.name == "LayerNormalization":
        site.optional(2, sizes, x.dtype, is_weight=True)
    site.attr("epsilon", _EPSILONS[site.schema is None :])


def _recurrent(site: Site) -> None:
    steps, batch, width = site.operand(0, site.new_shape("own", 3), np.float32).shape
    hidden = site.attr("hidden_size", (2, 3))
    ways = 2 if site.attr("direction", (None, "reverse", "bidirectional")) == "bidirectional" else 1
    rows = _GATES[site.name] * hidden
    site.operand(1, (ways, rows, width), np.float32, is_weight=True)
    site.operand(2, (ways, rows, hidden), np.float32, is_weight=True)
    site.optional(3, (ways, 2 * rows), np.float32, is_weight=True)
    if site.sometimes("lengths"):
        site.setting(
            4, np.resize([steps, site.pick("shorter", (steps, 1))], batch), np.int32, optional=True
        )
    for index in (5, 6) if site.name == "LSTM" else (5,):
        site.optional(index, (ways, batch, hidden), np.float32, is_weight=site.flag("fixed state"))
    if site.name == "GRU":
        site.attr("linear_before_reset", (None, 1))
    site.outputs = max(site.outputs, site.pick("results", (1, 2, 3 if site.name == "LSTM" else 2)))


def _heads(site: Site) -> Shape:
    batch, heads, length, _ = site.of_rank(4, 4)
    return min(batch, 2), min(heads, 4), min(length, 4), site.pick("head size", (8, 4, 16))


def _attention(site: Site) -> None:
    batch, heads, length, size = site.operand(0, _heads(site), np.float32).shape
    groups = site.pick("groups", [heads, heads, *(n for n in (1, 2) if heads % n == 0)])
    keys = site.operand(1, (batch, groups, site.pick("keys", (length, 5, 1)), size), np.float32)
    site.operand(2, keys.shape, np.float32)
    front = site.pick("mask", [(batch, 1), (1, 1), (batch, heads), *([()] if site.schema else [])])
    _mask(site, 3, (*front, length, keys.shape[2]))
    site.attr("scale", [*([None] if site.schema else []), 1 / math.sqrt(size), 1.0, 0.3])
    site.attr("is_causal" if site.schema else "zero_masked_rows", (None, 1, 0))


def _mask(site: Site, index: int, shape: Shape) -> None:
    hidden = site.random("hidden").random(shape) < 0.3
    hidden[..., 0] = False  # kernels disagree on a row that is masked entirely
    fill: Any = site.pick("mask value", (-1e4, np.finfo(np.float32).min, -math.inf))
    site.optional(
        index, shape, np.float32, data=np.where(hidden, fill, 0) if site.flag("hides") else None
    )


def _multi_head(site: Site) -> None:
    batch, heads, length, size = _heads(site)
    for index in range(3):
        batch, length, _ = site.operand(index, (batch, length, heads * size), np.float32).shape
    _mask(site, 5, (batch, 1, length, length))
    site.attr("num_heads", [heads])
    site.attr("scale", (0.3, 1.0))


def _rotary(site: Site) -> None:
    batch, _, length, size = site.operand(0, _heads(site), np.float32).shape
    batches = [batch] if site.schema else [batch, 1]
    shape = (
        site.pick("batch", batches),
        length,
        size // (2 if site.schema else site.pick("part", (2, 4))),
    )
    for index in (1, 2):
        site.operand(index, shape, np.float32, is_weight=True)


RECIPES = {
    "MatMul FusedMatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "MatMulInteger ConvInteger QLinearMatMul QLinearConv MatMulIntegerToFloat": _integer_layer,
    "BatchNormalization InstanceNormalization GroupNormalization": _by_channel,
    "LayerNormalization RMSNormalization": _by_element,
    "LSTM GRU RNN": _recurrent,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head,
    "RotaryEmbedding": _rotary,
}
