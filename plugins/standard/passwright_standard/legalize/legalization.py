"""The pass that applies the packs' decompositions to illegal nodes, and the one that checks it."""

import collections
from collections.abc import Mapping

import onnx_ir as ir

from passwright import Context, Pass
from passwright_standard._common.messages import listed, named

_OBSTACLES = "passwright.obstacles"  # the graph attribute that says why each node is still there


class Legalize(
    Pass,
    name="legalize",
    stage="lower",
    after=["restore_intermediates"],
    brings=["check_legality"],
    repeats=True,
    kind="separate",
):
    """Decompose the nodes that a target cannot run, or that `--avoid` names, into legal ones."""

    def run(self, model: ir.Model, context: Context) -> int:
        count, obstacles = 0, {}
        # Users go first, because a decomposition of several nodes starts from the last of them.
        for node in reversed(list(context.nodes())):
            if node.graph is None or (objection := context.why_illegal(node)) is None:
                continue
            if context.remove(node) or (obstacle := context.decompose(node)) is None:
                count += 1
            else:
                obstacles[node] = f"{objection} ({obstacle})"
        for node, reason in reversed(obstacles.items()):
            context.refuse(node, reason)
        context.graph_attrs[_OBSTACLES] = obstacles
        return count


class CheckLegality(Pass, name="check_legality", stage="finish", before=["*"], kind="immutable"):
    """Name the nodes that are still illegal when `legalize` has run for the last time."""

    def run(self, model: ir.Model, context: Context) -> int:
        obstacles = context.graph_attrs.pop(_OBSTACLES, {})
        if context.target.partitions:  # the placement report names them
            return 0
        staying = {
            node: obstacles.get(node, objection)
            for node in context.nodes()
            if (objection := context.why_illegal(node))
        }
        if staying:
            context.warn(_summary(staying))
        return 0


def _summary(staying: Mapping[ir.Node, str]) -> str:
    by_reason = collections.defaultdict(list)
    for node, reason in staying.items():
        by_reason[reason].append(node)
    groups = [
        f"{named(nodes[:1])}{f' and {len(nodes) - 1} like it' if nodes[1:] else ''}: {reason}"
        for reason, nodes in by_reason.items()
    ]
    return f"illegal nodes remain: {listed(groups)}"
