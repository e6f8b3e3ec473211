"""The opset that ONNX Runtime's fastest layer normalization needs."""

import onnx_ir as ir

import passwright

_LAYER_NORMALIZATION = 17


class RaiseOpset(
    passwright.Pass,
    name="ort.raise_opset",
    stage="prepare",
    after=["convert_opset"],
    kind="replace",
):
    """Raise an older model that normalizes layers to opset 17, which has LayerNormalization.

    An opset that the user has asked for stays.
    """

    def run(self, model: ir.Model, context: passwright.Context) -> int:
        is_recent = model.opset_imports.get("", _LAYER_NORMALIZATION) >= _LAYER_NORMALIZATION
        is_chosen = "convert_opset" in passwright.applied_passes(model)
        if is_recent or is_chosen or not any(map(_subtracts_mean, context.nodes())):
            return 0
        try:
            context.run("convert_opset", version=_LAYER_NORMALIZATION)
        except passwright.UsageError as refusal:
            context.warn(f"layer normalizations stay decomposed: {refusal}")
        return 0  # the changes count as the conversion's


def _subtracts_mean(node: ir.Node) -> bool:
    if node.op_type != "Sub" or node.inputs[1] is None:
        return False
    mean = node.inputs[1].producer()
    return mean is not None and mean.op_type == "ReduceMean" and mean.inputs[0] is node.inputs[0]
