"""Groups of constant nodes that share large values, and what folding one does to the file."""

import collections
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from passwright import Const, Context, Value
from passwright_standard._common.size_budget import LEAST_NODE_BYTES, SMALL_CONSTANT_BYTES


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


def ends_in_expanded_branch(region: Sequence[ir.Node]) -> bool:
    """Whether the region's last node is an Expand of a branch for a Where that is not constant.

    That Expand stays only for runtimes that broadcast wrongly. Others can drop it, but could not
    drop the stored copies of its elements.
    """
    last = region[-1]
    uses = last.outputs[0].uses()
    return last.op_type == "Expand" and any(
        node.op_type == "Where" and index for node, index in uses
    )
