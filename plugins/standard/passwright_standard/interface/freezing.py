"""Initializers that are also inputs, so that callers may override them."""

import onnx_ir as ir

from passwright import Context, Pass, Trait, Value, some_of, traits

_AFFINE = ("BatchNormalization", "Add", "Sub", "Mul", "Div")
_TAKE_SETTINGS = ("Reshape", "Expand", "Slice", "Pad", "Unsqueeze")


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
        names = [
            repr(value.name)
            for value in _overridable(model)
            if any(_holds_back(value, node, context) for node in value.consumers())
        ]
        if names:
            context.warn(
                f"callers may override {some_of(names)}, which holds back folding and fusion; "
                "if they are only weights, use --add freeze_initializers"
            )
        return 0


def _holds_back(value: Value, node: ir.Node, context: Context) -> bool:
    """Whether `node` could be folded, simplified or fused if `value` were a constant."""
    if all(_is_stored(each, context) for each in node.inputs):
        return context.is_pure(node) and not traits(node) & (Trait.QUANTIZES | Trait.DEQUANTIZES)
    is_setting = value.dtype == ir.DataType.INT64 and value is not node.inputs[0]
    return (
        (is_setting and node.op_type in _TAKE_SETTINGS)
        or any(_would_fuse(before, node, context) for before in node.predecessors())
        or any(_would_fuse(node, after, context) for after in node.successors())
    )


def _would_fuse(layer: ir.Node, affine: ir.Node, context: Context) -> bool:
    if Trait.LAYER not in traits(layer) or affine.op_type not in _AFFINE:
        return False
    operands = [value for value in affine.inputs if value is not layer.outputs[0]]
    return all(_is_stored(value, context) for value in (*layer.inputs[1:], *operands))


def _is_stored(value: Value | None, context: Context) -> bool:
    return value is None or value.is_initializer() or context.const(value) is not None
