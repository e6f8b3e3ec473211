"""Operators that an older opset lacks, spelt out in those that it has."""

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright import Builder, Value, assume, dtype, fact, need, rank, shape
from passwright_standard.opset import history
from passwright_standard.opset.history import Old, converts
from passwright_standard.opset.operands import NONEMPTY

# Their bodies draw other random numbers, or loop where the operator does not.
_UNFAITHFUL_BODIES = ("Bernoulli", "Range")


def _widened(op: Builder, old: Old) -> Value:
    """The data in the type in which a normalization sums it."""
    x, stash = old.inputs[0], ir.DataType(old.settings.get("stash_type") or 1)
    return op.Cast(x, to=stash) if dtype(x).itemsize < stash.itemsize else x


def _cast(op: Builder, x: Value, to: Any) -> Value:
    return x if dtype(x) == to else op.Cast(x, to=np.dtype(to))


def _power(op: Builder, x: Value, exponent: int) -> Value:
    return op.Pow(x, op.constant(exponent, dtype(x)))


def _trailing_axes(old: Old) -> list[int]:
    axis = old.settings["axis"]
    return list(range(axis, 0 if axis < 0 else rank(old.inputs[0])))


def _deviation(op: Builder, old: Old, x: Value) -> Value:
    mean_square = op.ReduceMean(_power(op, x, 2), _trailing_axes(old))
    return op.Sqrt(op.Add(mean_square, old.settings["epsilon"]))


@converts("LayerNormalization", 17)
def layer_normalization(op: Builder, old: Old) -> Any:
    x, scale, bias = _widened(op, old), old.inputs[1], old.input(2)
    mean = op.ReduceMean(x, _trailing_axes(old))
    centred = op.Sub(x, mean)
    deviation = _deviation(op, old, centred)
    y = op.Mul(_cast(op, op.Div(centred, deviation), dtype(scale)), scale)
    stash = ir.DataType(old.settings["stash_type"]).numpy()
    statistics = (_cast(op, each, stash) for each in (mean, op.Reciprocal(deviation)))
    return [y if bias is None else op.Add(y, bias), *statistics]


@converts("RMSNormalization", 23)
def rms_normalization(op: Builder, old: Old) -> Value:
    x, scale = _widened(op, old), old.inputs[1]
    return op.Mul(_cast(op, op.Div(x, _deviation(op, old, x)), dtype(scale)), scale)


@converts("GroupNormalization", 18, 21)
def group_normalization(op: Builder, old: Old) -> Value:
    """Version 18, which ONNX has withdrawn, has a scale for each group, not for each channel."""
    (x, scale, bias), groups = old.inputs, old.settings["num_groups"]
    epsilon = old.settings["epsilon"]
    if old.opset < 21:
        channels = shape(x)[1]
        need(isinstance(channels, int), "its number of channels is not fixed")
        assert isinstance(channels, int)
        owners = np.arange(channels, dtype=np.int64) // (channels // groups)
        scale, bias = op.Gather(scale, owners), op.Gather(bias, owners)
    if op.opset >= 21:
        return op.GroupNormalization(x, scale, bias, num_groups=groups, epsilon=epsilon)
    assume(NONEMPTY)
    stash = ir.DataType(old.settings.get("stash_type") or 1).numpy()
    grouped = op.Reshape(_cast(op, x, stash), [0, groups, -1])
    plain = op.InstanceNormalization(grouped, [1] * groups, [0] * groups, epsilon=epsilon)
    y, column = _cast(op, op.Reshape(plain, op.Shape(x)), dtype(x)), [-1, *[1] * (rank(x) - 2)]
    return op.Add(op.Mul(y, op.Reshape(scale, column)), op.Reshape(bias, column))


@converts("Gelu", 20)
def gelu(op: Builder, old: Old) -> Value:
    [x] = old.inputs
    if old.settings["approximate"] == "tanh":
        cubic = op.Add(x, op.Mul(_power(op, x, 3), 0.044715))
        gate = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, op.Add(gate, 1)), 0.5)


@converts("HardSwish", 14)
def hard_swish(op: Builder, old: Old) -> Value:
    return op.Mul(old.inputs[0], op.HardSigmoid(old.inputs[0], alpha=1 / 6, beta=0.5))


@converts("Swish", 24)
def swish(op: Builder, old: Old) -> Value:
    [x], alpha = old.inputs, old.settings["alpha"]
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


@converts("CastLike", 15, 24)
def cast_like(op: Builder, old: Old) -> Any:
    if op.opset >= 15:
        like = fact(old.inputs[1]).dtype
        need(like is None or not like.name.endswith("FNUZ"), "infinities saturate only from 24")
        return None
    return op.Cast(old.inputs[0], to=dtype(old.inputs[1]))


@converts("Trilu", 14)
def triangle(op: Builder, old: Old) -> Value:
    x, diagonal = old.inputs[0], old.input(1)
    rows, columns = (op.Range(0, op.Gather(op.Shape(x), axis), 1) for axis in (-2, -1))
    edge = op.Unsqueeze(rows if diagonal is None else op.Add(rows, diagonal), [1])
    outside = op.Less(columns, edge) if old.settings["upper"] else op.Greater(columns, edge)
    if dtype(x) == np.bool_:  # onnxruntime has no Where for them
        return op.And(x, op.Not(outside))
    return op.Where(outside, 0, x)


def has_standard_body(node: ir.Node, source: int, target: int) -> bool:
    """Whether the way down for a node is the function by which ONNX defines its operator."""
    schema = history.schema_at(node.op_type, source)
    if schema is None or node.op_type in _UNFAITHFUL_BODIES or source < target:
        return False
    if history.exists(node.op_type, target) or node.op_type in _OWN:
        return False
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def standard_body(node: ir.Node, opset: int, op: Builder) -> list[Value | None]:
    """The results of ONNX's own definition of a node's operator, under the node's opset."""
    schema: Any = history.schema_at(node.op_type, opset)
    need(not any(attr.is_ref() for attr in node.attributes.values()), "it is not fixed")
    if schema.has_function:
        version = max(v for v in schema.function_opset_versions if v <= opset)
        serialized = schema.get_function_with_opset_version(version)
    else:
        version = max(v for v in schema.context_dependent_function_opset_versions if v <= opset)
        serialized = schema.get_context_dependent_function_with_opset_version(
            version,
            ir.serde.serialize_node(node).SerializeToString(),
            list(map(_type, node.inputs)),
        )
    need(serialized, "ONNX has no body for it")
    proto = onnx.FunctionProto.FromString(serialized)
    # A body lists every result of the operator, but computes only those that the node has.
    formals, computed = list(proto.output), {name for each in proto.node for name in each.output}
    proto.output[:] = [name for name in formals if name in computed]
    body = ir.serde.deserialize_function(proto)
    for inner in body.all_nodes():
        is_current = not history.conversion_between(inner.op_type, version, opset)
        need(is_current or inner.op_type in ("Cast", "CastLike"), "ONNX's body is out of date")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attributes[name] = ir.serde.deserialize_attribute(attribute.default_value)
    results = dict(zip(proto.output, op.inline(node, body)))
    return [results.get(name) for name in formals]


def _type(value: Value | None) -> bytes:
    if value is None:
        return b""
    sizes = fact(value).shape
    known = None if sizes is None else [n if isinstance(n, int) else None for n in sizes]
    kind = ir.DataType.from_numpy(dtype(value))
    return onnx.helper.make_tensor_type_proto(kind, known).SerializeToString()


_OWN = frozenset(op for op, (_, own) in history.CONVERSIONS.items() if own.__module__ == __name__)
