"""The pass that turns a model of another precision to float32."""

from typing import Annotated

import numpy as np
import onnx
import onnx_ir as ir

from passwright import Context, Pass, UsageError, Value, describe
from passwright_standard.cleanup.inlining import inline_all
from passwright_standard.float16.magnitudes import SINGLE, magnitudes

_SCALING = (
    "Mul",
    "Div",
    "MatMul",
    "Gemm",
    "Conv",
)  # elsewhere such a constant is a mask or a guard
_DOUBLE = ir.DataType.DOUBLE
_OTHER_FLOATS = frozenset({ir.DataType.FLOAT16, ir.DataType.BFLOAT16, _DOUBLE})
# The attributes by which standard operators name a type.
_TYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type"}
    | {"output_datatype"}
)
_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = float(np.finfo(np.float32).tiny)


class ConvertToFloat32(
    Pass,
    name="convert_to_float32",
    stage="prepare",
    after=["cut_graph", "keep_values", "freeze_initializers"],
    kind="replace",
    changes_interface=True,
):
    """Turn float16, bfloat16 and double into float32, in the inputs and outputs too."""

    force: Annotated[bool, "Convert also where the result may be wrong or may not load"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        # A call may hand a type or a tensor to its function as an attribute.
        count = inline_all(model, context) if model.functions else 0
        nodes = list(context.nodes())
        _check(
            [node for node in nodes if _has_other_floats(node, context)],
            model,
            context,
            force=self.force,
        )
        _declare_error(nodes, context)
        count += sum(_convert_attributes(node, context) for node in nodes)
        for graph in context.graphs():
            for value in graph.initializers.values():
                tensor = value.const_value
                if tensor is not None and tensor.dtype in _OTHER_FLOATS:
                    value.const_value = _converted(tensor, next(iter(nodes), None), context)
                    count += 1
            results = (value for node in graph for value in node.outputs)
            for value in [*graph.inputs, *graph.initializers.values(), *results]:
                if value.type is not None and (new := _retyped(value.type)) != value.type:
                    value.type = new
                    count += 1
        return count


def _declare_error(nodes: list[ir.Node], context: Context) -> None:
    """Only doubles lose digits. Beside halves, the bound must cover the original's rounding."""
    types = {context.fact(value).dtype for node in nodes for value in node.outputs}
    if ir.DataType.DOUBLE in types:
        has_halves = bool(types & {ir.DataType.FLOAT16, ir.DataType.BFLOAT16})
        context.declare_error(2e-2 if has_halves else 1e-3)


def _has_other_floats(node: ir.Node, context: Context) -> bool:
    values = filter(None, (*node.inputs, *node.outputs))
    return any(context.fact(value).dtype in _OTHER_FLOATS for value in values)


def _check(nodes: list[ir.Node], model: ir.Model, context: Context, *, force: bool) -> None:
    """Refuse the nodes whose meaning depends on their type, or may do so."""
    for node in nodes:
        if node.op_type == "BitCast" and not node.domain:
            raise UsageError(f"cannot convert to float32: {describe(node)} reads or makes the bits")
        if not force and (doubt := _doubt(node, model, context)):
            raise UsageError(
                f"cannot convert to float32: {describe(node)} {doubt}. "
                "To convert it all the same, use --set convert_to_float32.force=true"
            )


def _doubt(node: ir.Node, model: ir.Model, context: Context) -> str | None:
    if not onnx.defs.has(node.op_type, node.domain):
        is_known = node.op_identifier() in model.functions or context.is_declared(node)
        return None if is_known else "is not known to take float32"
    for value in filter(None, (*node.outputs, *node.inputs)):
        if context.fact(value).dtype != _DOUBLE:
            continue
        if value in node.outputs and (reason := context.rounding_matters(value)):
            return f"needs the digits of a double, since {reason}"
        if (const := context.const(value)) and node.op_type in _SCALING:
            most = magnitudes(const.blocks()).most
            if most > _LARGEST or 0 < most < _SMALLEST:
                return "scales by a constant beyond the range of float32"
    return None


def _convert_attributes(node: ir.Node, context: Context) -> int:
    if not onnx.defs.has(node.op_type, node.domain):
        return 0
    changed: list[ir.Attr] = []
    for name, attr in node.attributes.items():
        if attr.is_ref():
            if name in _TYPE_ATTRIBUTES or attr.type == ir.AttributeType.TENSOR:
                raise UsageError(
                    f"cannot convert to float32: {describe(node)} takes {name!r} "
                    "from the caller of a function that was not inlined"
                )
        elif name in _TYPE_ATTRIBUTES and attr.value in _OTHER_FLOATS:
            changed.append(ir.AttrInt64(name, SINGLE))
        elif attr.type == ir.AttributeType.TENSOR and attr.value.dtype in _OTHER_FLOATS:
            changed.append(ir.AttrTensor(name, _converted(attr.value, node, context)))
        elif attr.type == ir.AttributeType.TYPE_PROTO:
            new = _retyped(attr.value.type)
            if new != attr.value.type:
                changed.append(ir.AttrTypeProto(name, ir.TypeAndShape(new, attr.value.shape)))
    node.attributes.update((attr.name, attr) for attr in changed)
    return len(changed)


def _converted(
    tensor: ir.TensorProtocol, anchor: ir.Node | None, context: Context
) -> ir.TensorProtocol:
    """A tensor in float32. A double beyond its range stays finite, and a tiny one above 0."""
    const = context.const(Value(const_value=tensor))
    if tensor.dtype == _DOUBLE:
        sizes = magnitudes([tensor.numpy()] if const is None else const.blocks())
        if sizes.most > _LARGEST or sizes.least < _SMALLEST:
            context.warn("constants beyond the range of float32 were moved to its limits")
            data = tensor.numpy() if const is None else const.numpy()
            limited = np.copysign(np.clip(np.abs(data), _SMALLEST, _LARGEST), data)
            is_ordinary = np.isfinite(data) & (data != 0)
            return ir.Tensor(np.where(is_ordinary, limited, data).astype(np.float32))
    if const is not None and anchor is not None:
        with context.dry_run(anchor) as op:  # the builder converts a large weight as it is written
            if folded := context.const(op.Cast(const, to=SINGLE)):
                return folded.tensor
    return ir.Tensor(tensor.numpy().astype(np.float32))


def _retyped(old: ir.TypeProtocol) -> ir.TypeProtocol:
    if isinstance(old, ir.SequenceType | ir.OptionalType):
        return type(old)(_retyped(old.elem_type), denotation=old.denotation)
    if isinstance(old, ir.TensorType | ir.SparseTensorType) and old.dtype in _OTHER_FLOATS:
        return type(old)(SINGLE, denotation=old.denotation)
    return old
