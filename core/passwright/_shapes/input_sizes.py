"""Symbols for the dynamic dimensions of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim, Symbol


class InputSizes:
    """What is learnt of these symbols outlives edits, and each run of the analysis."""

    def __init__(self, nonempty: frozenset[object] = frozenset()) -> None:
        self.symbols: dict[object, Symbol] = {}
        self._nonempty = nonempty

    @staticmethod
    def keys(values: Iterable[ir.Value]) -> dict[tuple[ir.Value, int], object]:
        """For each dynamic axis, what it shares with the others that have the same size."""
        return {
            (value, axis): _name(dim) or (value.name, axis)
            for value in values
            for axis, dim in enumerate(value.shape or ())
            if not isinstance(dim, int) or dim < 0
        }

    def has_learnt(self) -> bool:
        return any(
            s.bounds() != (int(k in self._nonempty), dims.MAX_SIZE) for k, s in self.symbols.items()
        )

    def shape(self, value: ir.Value) -> list[Dim]:
        sizes: list[Dim] = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
        for (_, axis), key in self.keys([value]).items():
            name = key if isinstance(key, str) else f"{value.name}[{axis}]"
            symbol = self.symbols.setdefault(key, Symbol(name, int(key in self._nonempty)))
            sizes[axis] = dims.of(symbol)
        return sizes


def _name(dim: int | ir.SymbolicDim) -> str | None:
    return None if isinstance(dim, int) or dim.value in ("?", "-1") else dim.value
