"""How far the shapes that a model stores can be believed.

They often date from before someone made an input dynamic, or changed its size, by hand.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from passwright._shapes.dims import Dim
from passwright._shapes.input_sizes import InputSizes


def is_confirmed(stored: ir.Shape, inferred: Sequence[Dim] | None, sizes: InputSizes) -> bool:
    """Whether each stored number, and each name of an input's size, is what the analysis found."""
    meanings = [sizes.meanings_of(dim) for dim in stored]
    if inferred is None or len(inferred) != len(meanings):
        return inferred is None and not any(meanings)
    return all(not possible or size in possible for possible, size in zip(meanings, inferred))


def credible_sizes(
    stored: ir.Shape, operands: Sequence[tuple[ir.Value, Sequence[Dim] | None]], sizes: InputSizes
) -> list[Dim | None]:
    """The stored shape of an unknown operator's result, without what its operands cast doubt on."""
    shapes = [shape for _, shape in operands if shape is not None]
    dynamic = {size for shape in shapes for size in shape if not isinstance(size, int)}

    def meaning_of(dim: int | ir.SymbolicDim) -> Dim | None:
        """Of several sizes with one name, it can only be one that an operand has."""
        possible = sizes.meanings_of(dim)
        possible = [size for size in possible if size in dynamic] if possible[1:] else possible
        return possible[0] if len(possible) == 1 else None

    claims = [meaning_of(dim) for dim in stored]
    explains_dynamic = len(dynamic) <= sum(not isinstance(claim, int) for claim in claims)
    has_old_batch = claims[:1] == [1] and any(shape and shape[0] != 1 for shape in shapes[:1])
    has_stale_operand = any(
        value.shape is not None and shape is not None and _contradicts(value.shape, shape)
        for value, shape in operands
    )
    if (
        explains_dynamic
        and len(shapes) == len(operands)
        and not (has_old_batch or has_stale_operand)
    ):
        return claims

    def is_repeated(axis: int, size: int) -> bool:
        """An operand has this size in the same place, and none of that rank has another."""
        beside = [shape[axis] for shape in shapes if len(shape) == len(claims)]
        return bool(beside) and all(each == size for each in beside)

    return [
        claim if not isinstance(claim, int) or is_repeated(axis, claim) else None
        for axis, claim in enumerate(claims)
    ]


def _contradicts(stored: ir.Shape, inferred: Sequence[Dim]) -> bool:
    numbers = [
        (a, b)
        for a, b in zip(stored, inferred)
        if isinstance(a, int) and isinstance(b, int) and a >= 0
    ]
    return len(stored) != len(inferred) or any(a != b for a, b in numbers)
