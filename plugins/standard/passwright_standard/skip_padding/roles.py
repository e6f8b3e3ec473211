"""Which axes of a value run over the rows of the batch, and which over their tokens."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import onnx_ir as ir

from passwright import Axes, Dim, Trait, Value, axes_of, estimate, inputs, need, shape, traits
from passwright_standard.transformers.operators import DOMAIN

Kind = Literal["rows", "tokens"]


class Factor(NamedTuple):
    """A part of an axis. A view may merge the rows with the heads, for example."""

    kind: Kind | None
    size: Dim


Role = tuple[Factor, ...]  # of one axis; empty if it has neither rows nor tokens
Roles = tuple[Role, ...]


def is_attention(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (DOMAIN, "Attention")


def axis_of(roles: Roles, kind: Kind) -> list[int]:
    """The axes that hold just the rows, or just the tokens."""
    return [axis for axis, role in enumerate(roles) if [each.kind for each in role] == [kind]]


def is_unmerged(roles: Roles) -> bool:
    return all(len(role) <= 1 for role in roles)


def token_axes(node: ir.Node) -> Axes:
    """As `axes_of`, but attention counts as independent along the tokens, thanks to its mask."""
    if not is_attention(node):
        return axes_of(node)
    heads, mask = ("rows", None, "tokens", None), ("rows", None, "tokens", "tokens")
    return Axes([heads, heads, heads, mask], [heads], broadcast={3: mask})


def spread(node: ir.Node, known: Mapping[Value, Roles]) -> tuple[list[Roles], list[Roles]]:
    """The roles of a node's inputs and results, from those that are known.

    It refuses unless the node gives the same for a selection of the rows and tokens as for all.
    """
    axes = token_axes(node)
    if Trait.RESHAPES in traits(node) and axes.states_sizes:
        return _across_view(node, axes, known)
    before, after, by_label = labelled(node, axes, known)
    for label in by_label:
        need(axes.is_independent(label), f"{node.op_type} mixes tokens or rows")
    for value, roles in zip([*inputs(node), *node.outputs], [*before, *after]):
        agrees = value is None or value not in known or known[value] == roles
        need(agrees, f"{node.op_type} pairs the tokens or rows with another axis")
    return before, after


def labelled(
    node: ir.Node, axes: Axes, known: Mapping[Value, Roles]
) -> tuple[list[Roles], list[Roles], dict[Hashable, Role]]:
    """The roles of the inputs and of the results, and the role of each label."""
    values = [*inputs(node), *node.outputs]
    sides = [*axes.inputs[: len(inputs(node))], *axes.outputs]
    by_label = {
        label: role
        for value, labels in zip(values, sides)
        if value is not None and value in known
        for label, role in zip(labels, known[value])
        if role
    }
    found = [
        tuple(
            () if size == 1 else by_label.get(label, ())
            for label, size in zip(labels, shape(value))
        )
        if value is not None and labels
        else ()
        for value, labels in zip(values, sides)
    ]
    return found[: len(inputs(node))], found[len(inputs(node)) :], by_label


def _across_view(
    node: ir.Node, axes: Axes, known: Mapping[Value, Roles]
) -> tuple[list[Roles], list[Roles]]:
    sides = [(node.inputs[0], axes.inputs[0]), (node.outputs[0], axes.outputs[0])]
    is_forward = node.inputs[0] in known
    (near, near_labels), (far, far_labels) = sides if is_forward else sides[::-1]
    assert near is not None and far is not None
    roles: list[Role] = [()] * len(far_labels)
    for label in {each for each, role in zip(near_labels, known[near]) if role}:
        factors = [
            factor
            for each, role, size in zip(near_labels, known[near], shape(near))
            if each == label
            for factor in role or [Factor(None, size)]
        ]
        for axis in (axis for axis, each in enumerate(far_labels) if each == label):
            roles[axis] = _take(factors, shape(far)[axis], node)
        need(not factors, f"{node.op_type} splits the tokens or rows")
    source, result = (known[near], tuple(roles)) if is_forward else (tuple(roles), known[near])
    return [source, *[()] * len(inputs(node)[1:])], [result]


def _take(factors: list[Factor], size: Dim, view: ir.Node) -> Role:
    """Remove from `factors` the first ones, which make up an axis of this size."""
    taken: list[Factor] = []
    while (product := size_of(taken)) != size:
        need(factors, f"{view.op_type} splits the tokens or rows")
        kind, whole = factor = factors.pop(0)
        part = estimate(size) // max(estimate(product), 1)
        if not kind and isinstance(whole, int) and product * part == size and 1 < part < whole:
            need(whole % part == 0, f"{view.op_type} splits the tokens or rows")
            factor = Factor(None, part)
            factors.insert(0, Factor(None, whole // part))
        if not kind and taken and not taken[-1].kind:
            factor = Factor(None, taken.pop().size * factor.size)
        taken.append(factor)
    return tuple(taken) if any(each.kind for each in taken) else ()


def size_of(factors: Sequence[Factor]) -> Dim:
    return math.prod(each.size for each in factors)
