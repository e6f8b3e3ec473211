"""What flows into and out of nodes."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from passwright import Context, Value


def values_read(context: Context, node: ir.Node) -> Iterator[Value]:
    """The node's inputs, and whatever its subgraphs read."""
    nested = (inner for graph in context.subgraphs(node) for inner in context.nodes(graph))
    return (value for each in (node, *nested) for value in each.inputs if value is not None)


class Boundary(NamedTuple):
    """The values that a group of nodes takes from the rest of the model, and gives to it."""

    inputs: list[Value]
    outputs: list[Value]


def boundary_of(context: Context, group: Sequence[ir.Node]) -> Boundary:
    members = set(group)
    read = (value for node in group for value in values_read(context, node))
    results = (value for node in group for value in node.outputs)
    return Boundary(
        list(dict.fromkeys(value for value in read if value.producer() not in members)),
        [value for value in results if is_needed_outside(context, value, members)],
    )


def is_needed_outside(context: Context, value: Value, members: Collection[ir.Node]) -> bool:
    return context.is_exposed(value) or any(user not in members for user in value.consumers())
