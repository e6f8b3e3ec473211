"""The functions by which ONNX defines some of its operators."""

import functools
from typing import Any

import onnx
import onnx_ir as ir

from passwright import Builder, Value, dtype, fact, need
from passwright_standard.opset.attention import need_correct_body
from passwright_standard.opset.schemas import schema_at, version_of
from passwright_standard.opset.table import conversion_between

_UNFAITHFUL = (
    *("Bernoulli", "Range"),  # their bodies draw other numbers, or loop where the operator does not
    # These overflow, or lose digits, where their own decompositions do not.
    *("MeanVarianceNormalization", "Mish", "ReduceL2", "ReduceLogSumExp", "Softplus"),
)


def _body_version(op_type: str, opset: int) -> int | None:
    """The opset of the newest body that ONNX has for the operator, up to `opset`."""
    schema: Any = schema_at(op_type, opset)
    if schema is None:
        return None
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    return max((version for version in versions if version <= opset), default=None)


def has_faithful_body(op_type: str, opset: int) -> bool:
    return op_type not in _UNFAITHFUL and _body_version(op_type, opset) is not None


@functools.cache
def current_parts(op_type: str, opset: int) -> frozenset[str] | None:
    """The operators in the body that onnxruntime uses where it has no kernel, if it uses one.

    It passes over a fixed body as soon as one of the operators in it has a newer version. Of a body
    that depends on the node, only what is always there is listed.
    """
    schema: Any = schema_at(op_type, opset)
    version = _body_version(op_type, opset)
    if version is None:
        return None
    if not schema.has_function:
        return frozenset(["RandomUniformLike"] if op_type == "Bernoulli" else [])
    body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    parts = frozenset(node.op_type for node in body.node) - {"Constant"}
    is_current = all(version_of(part, version) == version_of(part, opset) for part in parts)
    return parts if is_current else None


def inline_body(op: Builder, node: ir.Node) -> list[Value | None]:
    """The results of ONNX's own definition of a node's operator, under the node's opset."""
    schema: Any = schema_at(node.op_type, op.opset)
    version = _body_version(node.op_type, op.opset)
    assert version is not None
    need(not any(a.is_ref() for a in node.attributes.values()), "an attribute is the caller's")
    if node.op_type == "Attention":
        need_correct_body(node)
    if schema.has_function:
        serialized = schema.get_function_with_opset_version(version)
    else:
        serialized = schema.get_context_dependent_function_with_opset_version(
            version,
            _serialized_node(node),
            [_serialized_type(value) for value in node.inputs],
        )
    need(serialized, f"ONNX has no body for this {node.op_type}")
    proto = onnx.FunctionProto.FromString(serialized)
    # A body lists every result of the operator, but computes only those that the node has.
    formals, computed = list(proto.output), {name for each in proto.node for name in each.output}
    proto.output[:] = [name for name in formals if name in computed]
    body = ir.serde.deserialize_function(proto)
    for inner in body.all_nodes():
        is_current = not conversion_between(inner.op_type, version, op.opset)
        is_cast = inner.op_type in ("Cast", "CastLike")  # these changed only for float8
        need(is_current or is_cast, f"ONNX's body for {node.op_type} is out of date")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attributes[name] = ir.serde.deserialize_attribute(attribute.default_value)
    results = dict(zip(proto.output, op.inline(node, body)))
    return [results.get(name) for name in formals]


def _serialized_node(node: ir.Node) -> bytes:
    """With names of its own, since the values that a rule has just made have none."""
    return onnx.NodeProto(
        op_type=node.op_type,
        input=["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)],
        output=["" if value.name == "" else f"y{value.index()}" for value in node.outputs],
        attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
    ).SerializeToString()


def _serialized_type(value: Value | None) -> bytes:
    if value is None:
        return b""
    sizes = fact(value).shape
    known = None if sizes is None else [n if isinstance(n, int) else None for n in sizes]
    element = ir.DataType.from_numpy(dtype(value))
    return onnx.helper.make_tensor_type_proto(element, known).SerializeToString()
