"""Which axes an operator works on, and which axes of a view belong together."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from passwright import Builder, Dim, Refusal, Value, attr, axis, const, inputs, need, rank

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


class Group(NamedTuple):
    """Neighbouring axes of a view's input, and those of its result that hold the same elements."""

    source: list[int]
    result: list[int]


def standard_name(node: ir.Node | None) -> str | None:
    """The operator of a node, unless it belongs to another domain."""
    return None if node is None or node.domain else node.op_type


def operand(node: ir.Node, index: int = 0) -> Value:
    """An input that the operator cannot do without."""
    found = optional_operand(node, index)
    if found is None:
        raise Refusal(f"{node.op_type} lacks input {index}")
    return found


def optional_operand(node: ir.Node, index: int) -> Value | None:
    given = inputs(node)
    return given[index] if index < len(given) else None


def listed_axes(node: ir.Node, index: int) -> list[int] | None:
    """The axes of the first input that input `index` lists, or None if that is left out."""
    if (listed := optional_operand(node, index)) is None:
        return None
    if (numbers := const(listed)) is None:
        raise Refusal(f"{node.op_type}'s axes are not constant")
    return [axis(operand(node), each) for each in numbers.numpy().reshape(-1).tolist()]


def reduced_axes(node: ir.Node) -> list[int]:
    """The axes that an operator with the trait `REDUCES` reduces."""
    if listed := listed_axes(node, 1):
        return listed
    need(not attr(node, "noop_with_empty_axes"), f"{node.op_type} has no axes to reduce")
    return list(range(rank(operand(node))))


def working_axis(node: ir.Node) -> int:
    """The attribute `axis`, counted from the front."""
    need(isinstance(attr(node, "axis"), int), f"{node.op_type} has no attribute 'axis'")
    return axis(operand(node), attr(node, "axis"))


def is_softmax(node: ir.Node) -> bool:
    return standard_name(node) in _SOFTMAXES


def need_one_axis(op: Builder, node: ir.Node) -> None:
    """Before opset 13, a Softmax also works on every axis after its `axis`."""
    if is_softmax(node) and op.opset < 13:
        is_last = working_axis(node) == rank(operand(node)) - 1
        need(is_last, f"{node.op_type} works on several axes before opset 13")


def view_groups(source: Sequence[Dim], result: Sequence[Dim]) -> list[Group]:
    """The smallest groups into which a view's axes fall. Axes of size 1 are in none."""
    left = [index for index, size in enumerate(source) if size != 1]
    right = [index for index, size in enumerate(result) if size != 1]

    def take_groups() -> list[Group]:
        groups = []
        while True:
            for m, n in itertools.product(range(1, len(left) + 1), range(1, len(right) + 1)):
                if math.prod(source[a] for a in left[:m]) == math.prod(
                    result[a] for a in right[:n]
                ):
                    groups.append(Group(sorted(left[:m]), sorted(right[:n])))
                    del left[:m], right[:n]
                    break
            else:
                return groups

    front = take_groups()
    left.reverse()
    right.reverse()
    back = take_groups()
    # What is left in between is one group, even if the analysis cannot name its size.
    middle = [Group(sorted(left), sorted(right))] if left or right else []
    return [*front, *middle, *reversed(back)]
