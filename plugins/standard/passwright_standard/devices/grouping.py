"""Dividing a device's nodes into as few groups as can run one after another.

A run alternates between the CPU and the device: in each round the CPU goes first, and the device
then runs one group. A path that leaves the device cannot come back in the same round, so there
are no cycles, and the path that leaves it most often says how many groups there must be.
"""

import collections
from collections.abc import Callable, Collection, Mapping, Sequence

import onnx_ir as ir

Group = list[ir.Node]
Sources = Mapping[ir.Node, Sequence[ir.Node]]  # each node, in order, with those that it reads


def fewest_groups(
    sources: Sources, on_device: Collection[ir.Node], pays: Callable[[Group], bool]
) -> list[Group]:
    """The groups that pay, in order. A node that fits into several rounds joins one that pays."""

    def delay(source: ir.Node, user: ir.Node) -> int:
        return int(source in on_device and user not in on_device)

    def first_round(node: ir.Node, rounds: Mapping[ir.Node, int]) -> int:
        return max((rounds[source] + delay(source, node) for source in sources[node]), default=0)

    earliest: dict[ir.Node, int] = {}
    for node in sources:
        earliest[node] = first_round(node, earliest)
    count = max((earliest[node] + 1 for node in on_device), default=0)

    # The CPU has one more round, after the last group.
    latest = {node: count - 1 if node in on_device else count for node in sources}
    for node in reversed(latest):
        for source in sources[node]:
            latest[source] = min(latest[source], latest[node] - delay(source, node))

    fixed = {n: earliest[n] for n in sources if n in on_device and earliest[n] == latest[n]}
    paying = {number for number, group in _by_round(fixed).items() if pays(group)}
    next_paying = [count] * (count + 1)
    for number in reversed(range(count)):
        next_paying[number] = number if number in paying else next_paying[number + 1]

    chosen: dict[ir.Node, int] = {}
    for node in sources:
        first = first_round(node, chosen)
        can_wait = node in on_device and next_paying[first] <= latest[node]
        chosen[node] = next_paying[first] if can_wait else first
    groups = _by_round({node: chosen[node] for node in sources if node in on_device})
    return [group for number, group in sorted(groups.items()) if number in paying or pays(group)]


def _by_round(rounds: Mapping[ir.Node, int]) -> dict[int, Group]:
    groups = collections.defaultdict(list)
    for node, number in rounds.items():
        groups[number].append(node)
    return groups
