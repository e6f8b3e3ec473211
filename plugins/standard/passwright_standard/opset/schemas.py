"""ONNX's schema history, and whether a node fits its operator's schema in another opset."""

import functools
from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

from passwright import Value, fact, need

OLDEST = 7  # earlier opsets broadcast by other rules
REVIEWED = 29  # a later version of an operator may mean anything

Schema = onnx.defs.OpSchema

# The opsets that added a choice to an attribute that was already there.
_LATE_REDUCTIONS = {"max": 18, "min": 18, "mean": 29}
_LATE_CHOICES = {
    ("Pad", "mode"): {"wrap": 19},
    ("Resize", "coordinate_transformation_mode"): {"half_pixel_symmetric": 19},
    ("ScatterElements", "reduction"): _LATE_REDUCTIONS,
    ("ScatterND", "reduction"): _LATE_REDUCTIONS,
}
# These attributes matter only for types that came with them.
_FOR_NEW_TYPES = ("saturate", "round_mode")
_SEQUENCE_MAKERS = frozenset(
    {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence"}
)


@functools.cache
def schema_at(op_type: str, opset: int) -> Schema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def exists(op_type: str, opset: int) -> bool:
    schema = schema_at(op_type, opset)
    return schema is not None and not schema.deprecated


def version_of(op_type: str, opset: int) -> int | None:
    schema = schema_at(op_type, opset)
    return None if schema is None else schema.since_version


def _allowed_types(schema: Schema, variable: str) -> Sequence[str]:
    # `FormalParameter.types` would be shorter, but raises in onnx 1.20.
    constraints = (each for each in schema.type_constraints if each.type_param_str == variable)
    return next((each.allowed_type_strs for each in constraints), [variable])


def allows(schema: Schema, variable: str, dtype: ir.DataType) -> bool:
    """Whether a type variable of a schema may stand for a tensor of `dtype`."""
    return f"tensor({dtype.name.lower()})" in _allowed_types(schema, variable)


def given(values: Sequence[Value | None]) -> Sequence[Value | None]:
    """Inputs or outputs without the omitted ones at their end."""
    while values and (values[-1] is None or values[-1].name == ""):
        values = values[:-1]
    return values


def operands(node: ir.Node, schema: Schema) -> Iterator[tuple[Value, Schema.FormalParameter]]:
    """Each input and output of a node, with the parameter of the schema that it stands for."""
    for values, formals in (node.inputs, schema.inputs), (node.outputs, schema.outputs):
        for index, value in enumerate(given(values)):
            if value is not None and formals:
                yield value, formals[min(index, len(formals) - 1)]


def need_known(node: ir.Node, source: int, target: int) -> None:
    """Refuse a node that no conversion can help."""
    latest = max(version_of(node.op_type, opset) or 0 for opset in (source, target))
    need(latest <= REVIEWED, f"version {latest} of {node.op_type} is newer than this Passwright")
    for name, attr in node.attributes.items():
        choices = _LATE_CHOICES.get((node.op_type, name), {})
        if choices and not attr.is_ref():
            since = choices.get(attr.value, 0)
            need(since <= target, f"{name}={attr.value!r} needs opset {since}")
        elif choices:
            is_safe = not any(target < since <= source for since in choices.values())
            need(is_safe, f"the attribute {name!r} comes from the function's caller")


def surplus_attributes(node: ir.Node, source: int, target: int) -> list[str]:
    """The attributes to drop so that a node fits `target`. Refuses if that is not enough."""
    name, schema = node.op_type, schema_at(node.op_type, target)
    need(exists(name, target), f"opset {target} has no {name}")
    assert schema is not None
    inputs, outputs = len(given(node.inputs)), len(given(node.outputs))
    takes_inputs = schema.min_input <= inputs <= schema.max_input
    need(takes_inputs, f"{name} does not take {inputs} inputs at opset {target}")
    need(outputs <= schema.max_output, f"{name} does not give {outputs} results at opset {target}")
    _need_types(node, schema, target)
    surplus = [attr for attr in node.attributes.values() if attr.name not in schema.attributes]
    for attr in surplus:
        is_neutral = _is_neutral(attr, schema_at(name, source))
        need(is_neutral, f"{name} has no attribute {attr.name!r} at opset {target}")
    return [attr.name for attr in surplus]


def _is_neutral(attr: ir.Attr, schema: Schema | None) -> bool:
    """Whether the operator does the same without the attribute."""
    if attr.is_ref() or schema is None or attr.name not in schema.attributes:
        return False
    if attr.name == "dilations":
        return set(attr.value) <= {1}
    if attr.name == "axis" and schema.name in ("QuantizeLinear", "DequantizeLinear"):
        return True  # their conversion has made sure that the scale is one number
    default = schema.attributes[attr.name].default_value
    is_default = bool(default.type) and ir.serde.deserialize_attribute(default).value == attr.value
    return is_default or attr.name in _FOR_NEW_TYPES


def _need_types(node: ir.Node, schema: Schema, target: int) -> None:
    bound: dict[str, ir.DataType] = {}
    for value, formal in operands(node, schema):
        if (dtype := fact(value).dtype) is not None:
            is_allowed = allows(schema, formal.type_str, dtype)
            need(is_allowed, f"{node.op_type} does not take {dtype.name} at opset {target}")
            first = bound.setdefault(formal.type_str, dtype) if formal.is_homogeneous else dtype
            mixed = f"{first.name} and {dtype.name}"
            need(first == dtype, f"{node.op_type} cannot mix {mixed} at opset {target}")
        elif kind := _container(value):
            allowed = _allowed_types(schema, formal.type_str)
            is_allowed = any(each.startswith(f"{kind}(") for each in allowed)
            need(is_allowed, f"{node.op_type} does not take the type {kind} at opset {target}")


def _container(value: Value) -> str | None:
    maker = node.op_type if (node := value.producer()) else None
    if isinstance(value.type, ir.OptionalType) or maker == "Optional":
        return "optional"
    is_sequence = isinstance(value.type, ir.SequenceType) or maker in _SEQUENCE_MAKERS
    return "seq" if is_sequence else None
