"""The pass that applies the packs' decompositions to illegal nodes."""

import collections
from collections.abc import Mapping

import onnx_ir as ir

from passwright import Context, Pass, applied_passes
from passwright_standard._common.messages import listed, named

# The passes after the `simplify` stage that would otherwise change the result in a second run.
_FUSIONS = (
    "fuse_consecutive_log_softmax",
    "fuse_leaky_relu",
    "fuse_matmul_add_bias_into_gemm",
    "fuse_softmax",
    "fuse_transpose_into_gemm",
    "move_scales_to_weights",
    "fuse_slices_into_split",
)


class Legalize(
    Pass,
    name="legalize",
    stage="lower",
    after=["restore_intermediates"],
    before=["convert_to_float16"],
    kind="separate",
):
    """Decompose the nodes that a target cannot run, or that `--avoid` names, into legal ones."""

    def run(self, model: ir.Model, context: Context) -> int:
        total = 0
        while True:
            count, staying = _decompose_illegal_nodes(context)
            if not count:
                break
            total += count
            _tidy_up(model, context)  # which may find the constants that a decomposition needs
        for node, reason in staying.items():
            context.refuse(node, reason)
        is_partitioned = any(each.runs is not None and each.partitions for each in context.targets)
        if staying and not is_partitioned:
            context.warn(_summary(staying))
        return total


def _decompose_illegal_nodes(context: Context) -> tuple[int, dict[ir.Node, str]]:
    """The number of rewrites, and the nodes that stay illegal, each with the reason."""
    count, staying = 0, {}
    # Users go first, because a decomposition of several nodes starts from the last of them.
    for node in reversed(list(context.nodes())):
        if node.graph is None or (objection := context.why_illegal(node)) is None:
            continue
        if context.remove(node) or (obstacle := context.decompose(node)) is None:
            count += 1
        else:
            staying[node] = f"{objection} ({obstacle})"
    return count, dict(reversed(staying.items()))


def _tidy_up(model: ir.Model, context: Context) -> None:
    context.simplify()
    fusions = [name for name in _FUSIONS if name in applied_passes(model)]
    while sum(map(context.run, fusions)) and context.simplify():
        pass


def _summary(staying: Mapping[ir.Node, str]) -> str:
    by_reason = collections.defaultdict(list)
    for node, reason in staying.items():
        by_reason[reason].append(node)
    groups = [
        f"{named(nodes[:1])}{f' and {len(nodes) - 1} like it' if nodes[1:] else ''}: {reason}"
        for reason, nodes in by_reason.items()
    ]
    return f"illegal nodes remain: {listed(groups)}"
