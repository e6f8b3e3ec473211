"""The pass that applies the packs' decompositions to illegal nodes, and the one that checks it."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Trait, UsageError, traits
from passwright_standard._common.messages import with_reasons
from passwright_standard.opset import kernels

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

    needs_kernels: Annotated[bool, kernels.SETTING] = True

    def run(self, model: ir.Model, context: Context) -> int:
        count, obstacles = 0, {}
        # Users go first, because a decomposition of several nodes starts from the last of them.
        for node in reversed(list(context.nodes())):
            if node.graph is None or (objection := context.why_illegal(node)) is None:
                continue
            if context.remove(node) or (obstacle := self._decompose(node, model, context)) is None:
                count += 1
            else:
                obstacles[node] = f"{objection} ({obstacle})"
        for node, reason in reversed(obstacles.items()):
            context.refuse(node, reason)
        context.graph_attrs[_OBSTACLES] = obstacles
        return count

    def _decompose(self, node: ir.Node, model: ir.Model, context: Context) -> str | None:
        if Trait.QUANTIZED in traits(node) and context.target.dtypes == ("float16",):
            return "as floats, its sums of integers would overflow float16"
        opset = model.opset_imports.get("", 0)
        is_checked = self.needs_kernels and context.target.is_onnxruntime
        if is_checked and kernels.is_loaded(opset) and kernels.can_run(node, opset, context):
            return context.decompose(
                node, lambda n: kernels.need_kernel(n, opset, context, self.name)
            )
        return context.decompose(node)


class CheckLegality(Pass, name="check_legality", stage="finish", before=["*"], kind="immutable"):
    """Fail if nodes are still illegal when `legalize` has run for the last time.

    That holds for a target that names a runtime. A device leaves such nodes to the CPU, and for
    any other target they get a warning.
    """

    strict: Annotated[bool, "Without it, a runtime's illegal nodes get only a warning too"] = True

    def run(self, model: ir.Model, context: Context) -> int:
        obstacles, target = context.graph_attrs.pop(_OBSTACLES, {}), context.target
        if target.partitions:  # the placement report names them
            return 0
        staying = {
            node: obstacles.get(node, objection)
            for node in context.nodes()
            if (objection := context.why_illegal(node))
        }
        if staying and self.strict and target.runtimes and not target.is_device:
            raise UsageError(
                f"cannot convert for {' and '.join(target.runtimes)}: {with_reasons(staying)}; "
                f"--set {self.name}.strict=false writes the model all the same"
            )
        if staying:
            context.warn(f"illegal nodes remain: {with_reasons(staying)}")
        return 0
