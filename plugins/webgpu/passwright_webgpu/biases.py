"""The JavaScript kernels of onnxruntime-web take no bias in MatMulNBits."""

import onnx_ir as ir

from passwright import Context, Edit, Pass

_BIAS = 5


class SeparateBiases(
    Pass, name="webgpu.separate_biases", stage="lower", before=["legalize"], repeats=True
):
    """Add the bias of MatMulNBits in a node of its own."""

    def run(self, model: ir.Model, context: Context) -> int:
        # It is no rule, since only the quantize pack declares the operator.
        products = [node for node in context.nodes() if node.op_type == "MatMulNBits"]
        biased = [node for node in products if any(node.inputs[_BIAS:])]
        edit = context.edit()
        for node in biased:
            _separate(edit, node)
        return len(biased)


def _separate(edit: Edit, node: ir.Node) -> None:
    [product], bias = node.outputs, node.inputs[_BIAS]
    edit.replace(product, lambda op: op.Add(product, bias))
    node.resize_inputs(max(place for place, x in enumerate(node.inputs[:_BIAS]) if x) + 1)
