"""Proving that a mask hides the keys that come after each query."""

import math

import onnx_ir as ir

from passwright import Dim, Trait, Value, const, fact, traits

_HIDDEN = -6e4  # the causal kernel may take a row of such numbers for one that is masked entirely


def hides_future(mask: Value, queries: Dim) -> bool:
    """Whether a mask of -inf, or of booleans, hides at least what a causal kernel leaves out."""
    node = mask.producer()
    if node is None or node.domain or None in node.inputs:
        return False
    operands = [each for each in node.inputs if each is not None]
    match node.op_type:
        case "Expand":
            return hides_future(operands[0], queries)
        case "Unsqueeze" if _last_two(operands[0]) == _last_two(mask):
            return hides_future(operands[0], queries)
        case "And":
            return any(hides_future(each, queries) for each in operands)
        case "Where" if (fill := const(operands[2])) and fill.is_all(-math.inf):
            least, _ = fact(operands[1]).span or (-math.inf, 0)
            return least > _HIDDEN and hides_future(operands[0], queries)
        case "LessOrEqual" | "GreaterOrEqual":
            keys, rows = operands if node.op_type == "LessOrEqual" else operands[::-1]
            return _ends_together(keys, rows, queries)
    return False


def _last_two(value: Value) -> tuple[Dim, ...]:
    return (fact(value).shape or ())[-2:]


def _ends_together(keys: Value, rows: Value, queries: Dim) -> bool:
    """Whether both count positions, and the last query has the position of the last key."""
    of_keys, of_rows = _positions(keys, axis=-1), _positions(rows, axis=-2)
    if of_keys is None or of_rows is None:
        return False
    return of_rows[1] == queries and sum(of_keys) == sum(of_rows)


def _positions(value: Value, axis: int) -> tuple[Dim, Dim] | None:
    """The first number and the count, if the value only counts up by 1 along this axis."""
    sizes = list(fact(value).shape or ())
    if len(sizes) < -axis:
        return None
    count = sizes.pop(axis)
    start = _start(value) if all(size == 1 for size in sizes) else None
    return None if start is None else (start, count)


def _start(value: Value | None) -> Dim | None:
    node = value.producer() if value else None
    if node is None or node.domain or fact(node.outputs[0]).dtype != ir.DataType.INT64:
        return None
    if Trait.RESHAPES in traits(node):
        return _start(node.inputs[0])
    numbers = [_single(each) for each in node.inputs]
    if node.op_type == "Range":
        return numbers[0] if numbers[2] == 1 else None
    if node.op_type == "Add":
        for offset, other in zip(numbers, node.inputs[::-1]):
            if offset is not None and (start := _start(other)) is not None:
                return start + offset
    return None


def _single(value: Value | None) -> Dim | None:
    content = fact(value).content if value else None
    return content[0] if content and len(content) == 1 else None
