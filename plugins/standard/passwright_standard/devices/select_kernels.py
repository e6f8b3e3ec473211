"""The pass that fits a model to a device's kernels."""

import onnx_ir as ir

from passwright import Builder, Const, Context, Pass, Value, attr, axis, const, need, rule
from passwright_standard.devices.blocked_layouts import keep_blocked


class SelectKernels(
    Pass,
    name="select_kernels",
    stage="lower",
    after=["*"],
    before=["restore_intermediates", "legalize"],
    brings=["restore_intermediates", "legalize", "move_transposes"],
    repeats=True,
    kind="fuse",
    improves="compute",
):
    """Put a target's kernels in place of the nodes that they match, the largest matches first.

    It runs before `legalize`, since a kernel may take in nodes that are illegal by themselves.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        count = context.select_kernels()
        return count + context.apply([transposed_weights]) + keep_blocked(context)


@rule("Transpose(node := DequantizeLinear(w, scale, zero, **_), perm=perm)")
def transposed_weights(
    op: Builder, node: ir.Node, w: Const, scale: Const, zero: Const | None, perm: list[int]
) -> Value:
    """Transpose(DequantizeLinear(w)) → DequantizeLinear(wᵀ)"""
    need(not attr(node, "block_size"), "DequantizeLinear works in blocks")
    need(const(turned := op.Transpose(w, perm=perm)), "the weights cannot be transposed")
    along = {"axis": perm.index(axis(w, attr(node, "axis")))} if scale.size > 1 else {}
    return op.remake(node, turned, scale, zero, **along)
