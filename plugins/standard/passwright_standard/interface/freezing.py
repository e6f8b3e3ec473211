"""Initializers that are also inputs, so that callers may override them."""

import onnx_ir as ir

from passwright import Context, Pass, Value
from passwright_standard._common.messages import listed

_LINEAR = ("Conv", "ConvTranspose", "Gemm")
_AFFINE = ("BatchNormalization", "Add", "Sub", "Mul", "Div")


def _overridable(model: ir.Model) -> list[Value]:
    """IR version 3 lists every weight as an input, and they are constants all the same."""
    return [v for v in model.graph.inputs if v.is_initializer() and model.ir_version >= 4]


class FreezeInitializers(
    Pass,
    name="freeze_initializers",
    stage="prepare",
    after=["cut_graph"],
    before=["*"],
    changes_interface=True,
):
    """Make constants of the initializers that are listed as inputs, as old exports list weights."""

    def run(self, model: ir.Model, context: Context) -> int:
        frozen = set(_overridable(model))
        model.graph.inputs[:] = [value for value in model.graph.inputs if value not in frozen]
        return len(frozen)


class SuggestFreezing(Pass, name="suggest_freezing", stage="finish", kind="immutable"):
    """Say so if initializers that callers may override keep nodes from being folded or fused."""

    def run(self, model: ir.Model, context: Context) -> int:
        def is_stored(value: Value | None) -> bool:
            return value is None or value.is_initializer() or bool(context.const(value))

        def would_merge(first: ir.Node | None, second: ir.Node) -> bool:
            if first is None or first.op_type not in _LINEAR or second.op_type not in _AFFINE:
                return False
            operands = [v for v in second.inputs if v is not first.outputs[0]]
            return all(map(is_stored, [*first.inputs[1:], *operands]))

        def holds_back(value: Value, node: ir.Node) -> bool:
            if all(map(is_stored, node.inputs)):
                return context.is_pure(node) and not node.op_type.endswith("uantizeLinear")
            is_setting = value.dtype == ir.DataType.INT64 and value is not node.inputs[0]
            return (
                (is_setting and node.op_type in ("Reshape", "Expand", "Slice", "Pad", "Unsqueeze"))
                or any(would_merge(v.producer(), node) for v in node.inputs if v is not None)
                or any(would_merge(node, reader) for reader in node.successors())
            )

        names = [
            repr(value.name)
            for value in _overridable(model)
            if any(holds_back(value, node) for node in value.consumers())
        ]
        if names:
            context.warn(
                f"callers may override {listed(names)}, which holds back folding and fusion; "
                "if they are only weights, use --add freeze_initializers"
            )
        return 0
