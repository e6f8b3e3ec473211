"""Completing a partial fact, with a symbol for each size or element that it leaves open."""

from __future__ import annotations

import collections
import math
from collections.abc import MutableMapping, Sequence

import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim, Expr, Symbol
from passwright._shapes.facts import COUNTING_TYPES, MAX_CONTENT, Fact, Span, numbers
from passwright._shapes.rule_context import PartialFact

_MAX_WEIGHT = 48  # a longer expression becomes a new symbol, which bounds the cost of each node
_ELEMENT_BOUNDS = {
    ir.DataType.INT64: dims.INT64,
    ir.DataType.INT32: (-(2**31), 2**31 - 1),
    ir.DataType.BOOL: (0, 1),
}


class Unknowns:
    """A value keeps its symbols from one sweep to the next, and with them their bounds."""

    def __init__(self, symbols: MutableMapping[tuple[ir.Value, int], Expr]) -> None:
        self._symbols = symbols
        self.uses = 0  # how often a fact has needed one

    def scratch(self) -> Unknowns:
        """These symbols, and any new ones, which are forgotten with the result."""
        return Unknowns(collections.ChainMap({}, self._symbols))

    def fill(self, value: ir.Value, partial: PartialFact, span: Span | None) -> Fact:
        dtype, sizes, content = partial
        if sizes is None:
            return Fact(dtype, None, None, span)
        shape = tuple(self._size(value, axis, dim) for axis, dim in enumerate(sizes))
        static = numbers(shape) if dtype in COUNTING_TYPES else None
        if dtype is None or static is None or math.prod(static) > MAX_CONTENT:
            return Fact(dtype, shape, None, span)
        if content is None or len(content) != math.prod(static):
            content = [None] * math.prod(static)
        elements = self._elements(value, dtype, content, span)
        if elements:
            lows, highs = zip(*map(dims.bounds, elements))
            low, high = _ELEMENT_BOUNDS[dtype]
            span = (min(lows), max(highs)) if low <= min(lows) and max(highs) <= high else span
        return Fact(dtype, shape, elements, span)

    def _size(self, value: ir.Value, axis: int, dim: Dim | None) -> Dim:
        if dim is not None and (dim >= 0 if isinstance(dim, int) else _is_short(dim)):
            return dim
        return self._symbol(value, axis, 0, dims.INT64[1])

    def _elements(
        self, value: ir.Value, dtype: ir.DataType, content: Sequence[Dim | None], span: Span | None
    ) -> tuple[Dim, ...]:
        low, high = _ELEMENT_BOUNDS[dtype]

        def element(index: int, dim: Dim | None) -> Dim:
            if dim is not None and _is_short(dim):
                least, most = dims.bounds(dim)
                if low <= least and most <= high:
                    return dim
                # A product of sizes fits 64 bits even where its loose bounds do not. Data may wrap.
                if dtype == ir.DataType.INT64 and dims.is_of_sizes(dim):
                    return dim
            least, most = (low, high) if span is None else (int(span[0]), int(span[1]))
            return least if least == most else self._symbol(value, ~index, least, most)

        return tuple(element(index, dim) for index, dim in enumerate(content))

    def _symbol(self, value: ir.Value, index: int, low: int, high: int) -> Expr:
        """`index` is an axis, or the complement of an element's position."""
        self.uses += 1
        if (value, index) not in self._symbols:
            symbol = Symbol(f"?{len(self._symbols)}", low, high, is_size=index >= 0)
            self._symbols[value, index] = dims.of(symbol)
        return self._symbols[value, index]


def _is_short(dim: Dim) -> bool:
    return dims.weight(dim) <= _MAX_WEIGHT
