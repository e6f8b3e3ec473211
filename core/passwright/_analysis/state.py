"""A model's state: the inputs that its outputs feed at the next step, such as a key/value cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait, known_traits
from passwright._shapes.inference import Shapes

DECLARED_STATE = "passwright.state"  # in `graph.meta`
_COPIES = ("Identity", "Cast", "CastLike")
# For attention that appends to a cache itself: the output that each of these inputs becomes.
_CACHES = {
    "Attention": {4: 1, 5: 2},
    "com.microsoft::GroupQueryAttention": {3: 1, 4: 2},
    "com.microsoft::MultiHeadAttention": {6: 1, 7: 2},
}
_CACHE_AXIS = 2


class State(NamedTuple):
    """An input, and the output that feeds it at the next step. At first, `axis` is empty."""

    input: str
    output: str | None
    """None if no single output is known to hold it."""
    axis: int


def state_of(model: ir.Model, shapes: Callable[[], Shapes]) -> Sequence[State]:
    """What the folder's conventions declare, and every other input that the model appends to."""
    inputs = {value.name: value for value in model.graph.inputs}
    outputs = {value.name for value in model.graph.outputs}
    state = [
        each if each.output in outputs else each._replace(output=None)
        for each in model.graph.meta.get(DECLARED_STATE, ())
        if each.input in inputs
    ]
    declared = {each.input for each in state}
    holders = {graph: node for node in walk.nodes(model) for graph in walk.subgraphs(node)}
    for name, value in inputs.items():
        if name and name not in declared and value.shape:
            for longer, axis in _appended(value):
                output = next(_outputs_holding(longer, model.graph, holders), None)
                state.append(State(name, output, axis % len(value.shape)))
            if not state or state[-1].input != name:
                state += [State(name, None, axis) for axis in _growing_in_parts(value, shapes)]
    return list(dict.fromkeys(state))


def _appended(value: ir.Value) -> Iterator[tuple[ir.Value | None, int]]:
    """Each longer value that is made of this one, with the axis that has grown."""
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            name = walk.operator_name(node)
            if name in _COPIES and index == 0:
                pending += node.outputs
            elif name == "Concat" and (axis := node.attributes.get_int("axis")) is not None:
                yield node.outputs[0], axis
            elif (place := _CACHES.get(name, {}).get(index)) is not None:
                yield (node.outputs[place] if place < len(node.outputs) else None), _CACHE_AXIS


def _growing_in_parts(value: ir.Value, shapes: Callable[[], Shapes]) -> Iterator[int]:
    """The dynamic axes along which parts of it grow, as when one input holds keys and values."""
    pending, seen = [value], {value}
    while pending:
        part = pending.pop()
        for node, index in part.uses():
            name = walk.operator_name(node)
            if name == "Concat" and (axis := node.attributes.get_int("axis")) is not None:
                lengths = (shapes()[part].shape or ())[axis:][:1]
                for place, size in enumerate(shapes()[value].shape or ()):
                    if not isinstance(size, int) and size in lengths:
                        yield place
            elif index == 0 and (name in _COPIES or Trait.MOVES_DATA in known_traits(name)):
                pending += [each for each in node.outputs if each not in seen]
                seen.update(node.outputs)


def _outputs_holding(
    value: ir.Value | None, main: ir.Graph, holders: dict[ir.Graph, ir.Node]
) -> Iterator[str]:
    """The model's outputs that are copies of a value, also through the branches of an If."""
    pending = [] if value is None else [value]
    while pending:
        value = pending.pop()
        if value.is_graph_output() and (graph := value.graph) is not None:
            if graph is main:
                yield value.name or ""
            elif graph in holders and holders[graph].op_type == "If":
                results = zip(graph.outputs, holders[graph].outputs)
                pending += [outer for inner, outer in results if inner is value]
        pending += [
            node.outputs[0]
            for node, index in value.uses()
            if index == 0 and walk.operator_name(node) in _COPIES
        ]
