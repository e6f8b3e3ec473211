"""Valid nodes that onnxruntime 1.32 cannot run on the CPU at some opsets."""

import onnx_ir as ir

from passwright import Context
from passwright_standard._common.messages import named

_NEWEST = 28
# The first version of an operator that has no kernel.
NO_KERNEL_FROM = {
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"], 22),
    **dict.fromkeys(["Bernoulli", "Multinomial", "RoiAlign", "MaxRoiPool", "GlobalLpPool"], 22),
    **dict.fromkeys(["Optional", "OptionalGetElement", "OptionalHasElement"], 28),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], 28),
}
# Before opset 12. There, Where is how Clip, Min and Max of integers are spelt.
_NO_OLD_KERNEL = {
    "Clip": {ir.DataType.DOUBLE},
    "Where": {ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.UINT64},
}


def warn_of_missing_kernels(context: Context, opset: int) -> None:
    if opset > _NEWEST:
        context.warn(f"onnxruntime 1.32 loads no opset above {_NEWEST}")
    nodes = [node for node in context.nodes() if not node.domain]
    missing = f"onnxruntime 1.32 has no kernel at opset {opset} for"
    if stranded := [n for n in nodes if NO_KERNEL_FROM.get(n.op_type, opset + 1) <= opset]:
        last = min(NO_KERNEL_FROM[node.op_type] for node in stranded) - 1
        context.warn(f"{missing} {named(stranded)}; it has up to opset {last}")
    typed = [node for node in nodes if opset < 12 and node.op_type in _NO_OLD_KERNEL]
    if stranded := [
        n for n in typed if context.fact(n.outputs[0]).dtype in _NO_OLD_KERNEL[n.op_type]
    ]:
        context.warn(f"{missing} the type of {named(stranded)}; opset 12 has one")
