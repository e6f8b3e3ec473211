"""ONNX's own inference for one node, for the operators that have no rule of ours."""

from __future__ import annotations

import functools

import onnx
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import moved_attributes, schema_of
from passwright._shapes.dims import Dim
from passwright._shapes.facts import Fact, numbers
from passwright._shapes.rule_context import PartialFact, RuleContext
from passwright._tensors.lazy import STREAMED_BYTES

# A type, with each size a number or the name that stands for an expression; then any data.
_Input = tuple[int, tuple[int | str, ...] | None, bytes | None]
_Output = tuple[int, tuple[int | str | None, ...] | None]

# ONNX's sizes for these are not what onnxruntime produces in every case, so only ranks count.
_RANK_ONLY = frozenset(
    {"Resize", "Upsample", "MaxPool", "AveragePool", "LpPool", "ConvTranspose", "Slice", "Range"}
    | {"Reshape", "Concat", "Einsum", "STFT", "MaxUnpool", "Attention"}
)


def infer(context: RuleContext) -> list[PartialFact] | None:
    """None if ONNX does not know the operator, or rejects the node."""
    form, node = context.form, context.form.node
    if schema_of(node.domain, node.op_type, form.opset) is None or walk.subgraphs(node):
        return None
    names: dict[Dim, str] = {}

    def named(dim: Dim) -> int | str:
        return dim if isinstance(dim, int) else names.setdefault(dim, f"d{len(names)}")

    inputs: list[_Input | None] = []
    count = 1 if moved_attributes(form.op, form.opset) else len(form.inputs)
    for value, fact in zip(form.inputs[:count], context.facts):
        if value is None or fact is None:
            inputs.append(None)
        elif fact.dtype is None:
            return None
        else:
            shape = None if fact.shape is None else tuple(map(named, fact.shape))
            inputs.append((fact.dtype.value, shape, _data(context, value, fact)))
    attributes = tuple(
        ir.serde.serialize_attribute(attr).SerializeToString() for attr in node.attributes.values()
    )
    operator = node.domain, node.op_type, form.opset
    outputs = _infer(operator, attributes, tuple(inputs), len(node.outputs))
    if outputs is None:
        return None
    sizes: dict[object, Dim] = {name: dim for dim, name in names.items()}

    def size(dim: int | str | None) -> Dim | None:
        if form.op in _RANK_ONLY:
            return None
        return dim if isinstance(dim, int) and dim >= 0 else sizes.get(dim)

    return [
        PartialFact(
            ir.DataType(dtype) if dtype else None, None if shape is None else list(map(size, shape))
        )
        for dtype, shape in outputs
    ]


def rejects_shapes(context: RuleContext) -> bool:
    """Whether ONNX objects to the node for the shapes or the data of its inputs alone."""
    types = [None if fact is None else Fact(fact.dtype) for fact in context.facts]
    shapeless = RuleContext(context.form, types, lambda value: None, context.require)
    return infer(context) is None and infer(shapeless) is not None


def _data(context: RuleContext, value: ir.Value, fact: Fact) -> bytes | None:
    content = numbers(fact.content)
    if content is not None and fact.dtype is not None:
        tensor = onnx.helper.make_tensor("", fact.dtype.value, numbers(fact.shape) or (), content)
        return tensor.SerializeToString()
    const = context.const(value)
    if const is None or const.nbytes >= STREAMED_BYTES // 16:
        return None
    return onnx.numpy_helper.from_array(const.numpy()).SerializeToString()


@functools.lru_cache(maxsize=4096)
def _infer(
    operator: tuple[str, str, int],
    attributes: tuple[bytes, ...],
    inputs: tuple[_Input | None, ...],
    output_count: int,
) -> list[_Output] | None:
    domain, op_type, opset = operator
    given = {f"i{index}": each for index, each in enumerate(inputs) if each}
    node = onnx.NodeProto(
        domain=domain,
        op_type=op_type,
        input=[f"i{index}" if each else "" for index, each in enumerate(inputs)],
        output=[f"o{index}" for index in range(output_count)],
        attribute=map(onnx.AttributeProto.FromString, attributes),
    )
    schema = schema_of(*operator)
    assert schema is not None
    try:
        types = onnx.shape_inference.infer_node_outputs(
            schema,
            node,
            {name: onnx.helper.make_tensor_type_proto(t, s) for name, (t, s, _) in given.items()},
            {name: onnx.TensorProto.FromString(d) for name, (_, _, d) in given.items() if d},
            opset_imports=[onnx.helper.make_opsetid(domain, opset)],
        )
    except Exception:  # its C++ raises many kinds for a node that it rejects
        return None

    def described(name: str) -> _Output:
        tensor = types.get(name, onnx.TypeProto()).tensor_type
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param
            for dim in tensor.shape.dim
        )
        return tensor.elem_type, shape if tensor.HasField("shape") else None

    return [described(name) for name in node.output] if types else None
