"""ONNX's schema history, and whether a node can stay as it is under another opset."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Value, fact, need

OLDEST = 7  # earlier opsets broadcast by other rules
REVIEWED = 29  # a later version of an operator may mean anything

Schema = onnx.defs.OpSchema

# Choices of an attribute that came later than the attribute.
_LATE_CHOICES = {
    ("Pad", "mode"): {"wrap": 19},
    ("Resize", "coordinate_transformation_mode"): {"half_pixel_symmetric": 19},
    ("ScatterElements", "reduction"): {"max": 18, "min": 18},
    ("ScatterND", "reduction"): {"max": 18, "min": 18},
}
# These matter only for types that came with them.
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


@dataclasses.dataclass
class Old:
    """A node as it was read under its own opset. Its inputs are in the newest form."""

    node: ir.Node
    opset: int
    inputs: Sequence[Any]
    settings: dict[str, Any]  # every attribute of its version, with the defaults
    needed: Sequence[bool]  # for each result

    @classmethod
    def read(cls, node: ir.Node, opset: int, context: Context) -> "Old":
        schema = schema_at(node.op_type, opset)
        names = schema.attributes if schema else ()
        settings = {name: context.attr(node, name) for name in names}
        needed = [bool(value.uses()) or context.is_exposed(value) for value in node.outputs]
        return cls(node, opset, context.inputs(node), settings, needed)

    @property
    def op_type(self) -> str:
        return self.node.op_type

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def again(self, op: Builder, /, *inputs: Any, **changed: Any) -> Any:
        """The same operator on these inputs. An attribute that is changed to None is dropped."""
        newest = schema_at(self.op_type, REVIEWED)
        assert newest is not None
        kept = {n: self.settings.get(n) for n in self.node.attributes if n in newest.attributes}
        return getattr(op, self.op_type)(*inputs, outputs=len(self.node.outputs), **kept | changed)


Conversion = Callable[[Builder, Old], Any]
"""Returns the results under the builder's opset, or None if the node can stay."""

CONVERSIONS: dict[str, tuple[tuple[int, ...], Conversion]] = {}


def converts(op_types: str, *versions: int) -> Callable[[Conversion], Conversion]:
    """Declare the conversion of operators whose form or meaning changed at these versions."""

    def declare(conversion: Conversion) -> Conversion:
        CONVERSIONS.update(dict.fromkeys(op_types.split(), (versions, conversion)))
        return conversion

    return declare


def conversion_between(op_type: str, source: int, target: int) -> Conversion | None:
    versions, conversion = CONVERSIONS.get(op_type, ((), None))
    low, high = sorted((source, target))
    return conversion if any(low < version <= high for version in versions) else None


def need_known(old: Old, target: int) -> None:
    """Refuse what no conversion can help."""
    latest = max(version_of(old.op_type, opset) or 0 for opset in (old.opset, target))
    need(latest <= REVIEWED, f"version {latest} of the operator is newer than this Passwright")
    for name, value in old.settings.items():
        if choices := _LATE_CHOICES.get((old.op_type, name)):
            need(choices.get(value, 0) <= target, f"{name}={value!r} needs a later opset")


def surplus_attributes(old: Old, target: int) -> list[str]:
    """The attributes to drop so that a node can stay. Refuses if that is not enough."""
    node, schema = old.node, schema_at(old.op_type, target)
    need(exists(old.op_type, target), "that opset has no such operator")
    assert schema is not None
    inputs, outputs = given(node.inputs), given(node.outputs)
    need(schema.min_input <= len(inputs) <= schema.max_input, "it takes other inputs there")
    need(len(outputs) <= schema.max_output, "it has fewer results there")
    _need_types([(inputs, schema.inputs), (outputs, schema.outputs)])
    surplus = [name for name in node.attributes if name not in schema.attributes]
    for name in surplus:
        need(_is_neutral(old, node.attributes[name]), f"it has no attribute {name!r} there")
    return surplus


def given(values: Sequence[Value | None]) -> Sequence[Value | None]:
    """Inputs or outputs without the omitted ones at their end."""
    while values and (values[-1] is None or not values[-1].name):
        values = values[:-1]
    return values


def _is_neutral(old: Old, attr: ir.Attr) -> bool:
    schema = schema_at(old.op_type, old.opset)
    if attr.is_ref() or schema is None or attr.name not in schema.attributes:
        return False
    if attr.name == "dilations":
        return set(attr.value) <= {1}
    if attr.name == "axis" and old.op_type.endswith("uantizeLinear"):
        return True  # the scale is known to be one number
    default = schema.attributes[attr.name].default_value
    is_default = bool(default.type) and ir.serde.deserialize_attribute(default).value == attr.value
    return is_default or attr.name in _FOR_NEW_TYPES


def _need_types(sides: Sequence[tuple[Sequence[Value | None], Sequence[Any]]]) -> None:
    bound: dict[str, ir.DataType] = {}
    for values, formals in sides:
        for index, value in enumerate(values):
            if value is None:
                continue
            formal, dtype = formals[min(index, len(formals) - 1)], fact(value).dtype
            if dtype is not None:
                allowed = f"tensor({dtype.name.lower()})" in formal.types
                need(allowed, f"it does not work on {dtype.name} there")
                first = bound.setdefault(formal.type_str, dtype) if formal.is_homogeneous else dtype
                need(first == dtype, f"it cannot mix {first.name} and {dtype.name} there")
            elif kind := _container(value):
                allowed = any(each.startswith(kind[:3]) for each in formal.types)
                need(allowed, f"it does not work on {kind} there")


def _container(value: Value) -> str | None:
    maker = node.op_type if (node := value.producer()) else None
    if isinstance(value.type, ir.OptionalType) or maker == "Optional":
        return "optionals"
    is_sequence = isinstance(value.type, ir.SequenceType) or maker in _SEQUENCE_MAKERS
    return "sequences" if is_sequence else None
