"""Einsum of one or two operands, as Transpose, ReduceSum and MatMul."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from passwright import Builder, Dim, Value, need, rank, rule, shape
from passwright_standard.legalize.operands import reshaped, transposed

_ELLIPSIS = "..."
_BROADCAST_LABELS = "9876543210"  # for the axes of an ellipsis, aligned at the end


class _Term(NamedTuple):
    """A tensor with one label for each axis."""

    value: Value
    labels: str

    def size(self, label: str) -> Dim:
        return shape(self.value)[self.labels.index(label)] if label in self.labels else 1

    def summed(self, op: Builder, kept: str) -> "_Term":
        """The sum over each axis whose label is not among `kept`."""
        axes = [index for index, label in enumerate(self.labels) if label not in kept]
        labels = "".join(label for label in self.labels if label in kept)
        return _Term(op.ReduceSum(self.value, axes, keepdims=0), labels) if axes else self

    def arranged(self, op: Builder, groups: Sequence[str]) -> Value:
        """The tensor with one axis for each group of labels, of size 1 if it has none of them."""
        order = [self.labels.index(label) for label in "".join(groups) if label in self.labels]
        present = [group for group in groups if set(group) & set(self.labels)]
        x = transposed(op, self.value, order)
        x = reshaped(op, x, [math.prod(map(self.size, group)) for group in present])
        for index, group in enumerate(groups):
            x = x if group in present else op.Unsqueeze(x, [index])
        return x


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], str]:
    left, arrow, output = equation.replace(" ", "").partition("->")
    need(left.count(",") + 1 == len(operands), "Einsum's equation does not fit its operands")
    terms, longest = [], ""
    for text, value in zip(left.split(","), operands):
        hidden = rank(value) - len(text.replace(_ELLIPSIS, ""))
        filling = _BROADCAST_LABELS[-hidden:] if hidden > 0 else ""
        labels, longest = text.replace(_ELLIPSIS, filling), max(longest, filling, key=len)
        need(len(labels) == rank(value), "Einsum's equation does not fit its operands")
        need(len(set(labels)) == len(labels), "Einsum takes a diagonal")
        terms.append(_Term(value, labels))
    if not arrow:
        output = _ELLIPSIS + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return terms, output.replace(_ELLIPSIS, longest)


def _own_axes(term: _Term, other: _Term) -> tuple[str, str]:
    """The labels that only `term` has: those that join the batch, and those of its matrices."""
    own = "".join(label for label in term.labels if label not in other.labels)
    # Dynamic sizes could not be told apart again after merging.
    is_static = all(isinstance(term.size(label), int) for label in own)
    return ("", own) if is_static else (own[:-1], own[-1:])


def _product(op: Builder, a: _Term, b: _Term, output: str) -> _Term:
    inner = "".join(label for label in a.labels if label not in output)
    if not inner:
        return _Term(op.Mul(a.arranged(op, output), b.arranged(op, output)), output)
    need(all(a.size(each) == b.size(each) for each in inner), "Einsum's summed axis may broadcast")
    (a_batch, rows), (b_batch, columns) = _own_axes(a, b), _own_axes(b, a)
    batch = "".join(c for c in output if c in a.labels and c in b.labels) + a_batch + b_batch
    own_batch = batch if set(batch) & set(b.labels) else ""
    y = op.MatMul(
        a.arranged(op, [*batch, rows, inner]), b.arranged(op, [*own_batch, inner, columns])
    )
    for place, labels in ((-2, rows), (-1, columns)):
        y = y if labels else op.Squeeze(y, [place])
    sizes = [*shape(y)[: len(batch)], *map(a.size, rows), *map(b.size, columns)]
    return _Term(reshaped(op, y, sizes), batch + rows + columns)


@rule("Einsum(*operands, equation=equation)")
def einsum(op: Builder, operands: list[Value], equation: str) -> Value:
    """Einsum(a, b) → MatMul(a, b) between Transposes and Reshapes, and Einsum(a) → ReduceSum(a)"""
    need(len(operands) <= 2, "Einsum has more than two operands")
    (first, *rest), output = _parse(equation, operands)
    for second in rest:
        a, b = first.summed(op, output + second.labels), second.summed(op, output + first.labels)
        first = _product(op, a, b, output)
    return first.summed(op, output).arranged(op, output)


DECOMPOSITIONS = [einsum]
