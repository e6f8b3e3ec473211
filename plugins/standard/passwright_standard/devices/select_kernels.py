"""The pass that fits a model to a device's kernels."""

import onnx_ir as ir

from passwright import Builder, Const, Context, Pass, Value, attr, axis, const, need, rule


class SelectKernels(
    Pass,
    name="select_kernels",
    stage="lower",
    after=["*"],
    before=["restore_intermediates", "legalize"],
    kind="fuse",
    improves="compute",
):
    """Put a target's kernels in place of the nodes that they match, the largest matches first.

    What is left is legalized, and the Transposes around channels-last kernels move to where they
    cancel.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        # A kernel may take in nodes that are illegal by themselves, so it has the first choice.
        count = context.select_kernels()
        context.run("restore_intermediates")
        has_simplified = context.run("legalize")
        if count and not has_simplified:
            context.simplify()
        while found := context.select_kernels():  # among the nodes that those steps have made
            count += found
            context.simplify()
        if count:
            context.run("move_transposes")  # the pipeline may have no stage `simplify`
        return count + context.apply([transposed_weights])


@rule("Transpose(node := DequantizeLinear(w, scale, zero, **_), perm=perm)")
def transposed_weights(
    op: Builder, node: ir.Node, w: Const, scale: Const, zero: Const | None, perm: list[int]
) -> Value:
    """Transpose(DequantizeLinear(w)) → DequantizeLinear(wᵀ)"""
    need(not attr(node, "block_size"), "DequantizeLinear works in blocks")
    need(const(turned := op.Transpose(w, perm=perm)), "the weights cannot be transposed")
    along = {"axis": perm.index(axis(w, attr(node, "axis")))} if scale.size > 1 else {}
    return op.remake(node, turned, scale, zero, **along)
