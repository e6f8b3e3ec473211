"""The opset that ONNX Runtime's fastest layer normalization needs."""

import onnx_ir as ir

import passwright

_LAYER_NORMALIZATION = 17


class RaiseOpset(
    passwright.Pass,
    name="ort.raise_opset",
    stage="prepare",
    after=["convert_opset"],
    before=["choose_opset"],
    brings=["choose_opset"],
    kind="immutable",
):
    """Have `choose_opset` raise a model that normalizes layers to opset 17.

    That is the first with LayerNormalization. An opset that the user has asked for stays.
    """

    def run(self, model: ir.Model, context: passwright.Context) -> int:
        if any(map(_subtracts_mean, context.nodes())):
            asked = context.graph_attrs.get("lowest_opset", 0)
            context.graph_attrs["lowest_opset"] = max(asked, _LAYER_NORMALIZATION)
        return 0


def _subtracts_mean(node: ir.Node) -> bool:
    if node.op_type != "Sub" or node.inputs[1] is None:
        return False
    mean = node.inputs[1].producer()
    return mean is not None and mean.op_type == "ReduceMean" and mean.inputs[0] is node.inputs[0]
