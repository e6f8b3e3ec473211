"""Groups of constant nodes that share large values, and what folding one does to the file."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright import Const, Context, Value
from passwright_standard._common.size_budget import LEAST_NODE_BYTES, SMALL_CONSTANT_BYTES

_FEW_WEIGHTS = 256


def group(context: Context, known: Mapping[Value, Const]) -> list[tuple[ir.Node, ...]]:
    """The nodes that make the `known` values, each group in order."""
    leader: dict[object, object] = {}

    def find(item: object) -> object:
        while leader.setdefault(item, item) is not item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    nodes = list(dict.fromkeys(filter(None, map(Value.producer, known))))
    for node in nodes:
        for value in filter(None, node.inputs):
            if value in known:
                leader[find(value.producer())] = find(node)
            elif (found := context.const(value)) and found.nbytes > SMALL_CONSTANT_BYTES:
                leader[find(value)] = find(node)
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[find(node)].append(node)
    return list(map(tuple, groups.values()))


def growth(context: Context, region: Sequence[ir.Node], known: Mapping[Value, Const]) -> int:
    """The bytes of the results that would be stored, less those of what would go."""
    members = set(region)

    def stays(value: Value) -> bool:
        return context.is_exposed(value) or not members.issuperset(value.consumers())

    sources = {c for node in region for c in map(context.const, node.inputs) if c is not None}
    freed = sum(
        c.stored_bytes for c in sources if c.nbytes > SMALL_CONSTANT_BYTES and not stays(c.value)
    )
    freed += sum(LEAST_NODE_BYTES + len(node.name or "") for node in region)
    return sum(known[v].nbytes for node in region for v in node.outputs if stays(v)) - freed


def is_compact_on_purpose(context: Context, region: Sequence[ir.Node]) -> bool:
    """Whether the region should not be stored larger than it is, even if the file has room."""
    return _expands_a_branch(region[-1]) or any(_widens_weights(context, node) for node in region)


def _expands_a_branch(node: ir.Node) -> bool:
    """Such an Expand stays for runtimes whose Where broadcasts wrongly. Others can drop it."""
    uses = node.outputs[0].uses()
    return node.op_type == "Expand" and any(user.op_type == "Where" and i > 0 for user, i in uses)


def _widens_weights(context: Context, node: ir.Node) -> bool:
    """Someone chose to store these weights in half precision."""
    weights = context.const(node.inputs[0]) if node.op_type == "Cast" else None
    return weights is not None and weights.dtype == np.float16 and weights.size > _FEW_WEIGHTS
