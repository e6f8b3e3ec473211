"""The pass that moves Transposes to where they cancel."""

import onnx_ir as ir

from passwright import Context, Pass, Refusal
from passwright_standard.layout.axes import operand
from passwright_standard.layout.move_transposes.costs import Costs
from passwright_standard.layout.move_transposes.orders import differs_in, inverse, transposition
from passwright_standard.layout.move_transposes.regions import Region, RegionFinder
from passwright_standard.layout.move_transposes.rewriting import Rewriter, replace_by_view

_MAX_SWEEPS = 8  # a move can open the way for another, but real models need two or three


class MoveTransposes(
    Pass, name="move_transposes", stage="simplify", kind="fuse", improves="compute", costly=True
):
    """Move Transposes through whole regions of the graph, where that leaves fewer of them."""

    def run(self, model: ir.Model, context: Context) -> int:
        return sum(_settle(context, graph) for graph in context.graphs())


def _settle(context: Context, graph: ir.Graph) -> int:
    total, new_transposes = 0, []
    for _ in range(_MAX_SWEEPS):
        position = {node: index for index, node in enumerate(graph)}
        rewriter = Rewriter(context, position)
        count = _sweep(context, graph, RegionFinder(context, position), rewriter)
        if not count:
            break
        total += count
        new_transposes += rewriter.new_transposes
    for node in new_transposes:
        if node.graph is not None:
            replace_by_view(context, node)
    return total


def _sweep(context: Context, graph: ir.Graph, finder: RegionFinder, rewriter: Rewriter) -> int:
    count = sum(rewriter.merge_pair(node) for node in list(graph) if transposition(node))
    for node in list(graph):
        if node.graph is None or (perm := transposition(node)) is None:
            continue
        # The Transpose vanishes if its users take its input, or if its input comes reordered.
        for start in (node.outputs[0], inverse(perm)), (operand(node), perm):
            if node.graph is not None and differs_in(*start):
                count += _improve(context, node, finder.around(start), rewriter)
    return count


def _improve(context: Context, transpose: ir.Node, region: Region, rewriter: Rewriter) -> int:
    if not region.moves:
        return 0
    costs = Costs(context, region)
    if moved := costs.best_move():
        # Building is the dearest check, so it waits until there is something to gain.
        for node, move in region.moves.items():
            try:
                rewriter.try_out(node, move)
            except Refusal as refusal:
                context.refuse(node, str(refusal))
                costs.forbid(node)
        moved = costs.best_move()
    if not moved:
        context.refuse(transpose, "moving this Transpose would not lower the cost of all of them")
        return 0
    return rewriter.move({node: move for node, move in region.moves.items() if node in moved})
