"""What a conversion is, and the view of a node that it gets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright import Builder, Context, attr, inputs
from passwright_standard.opset.schemas import REVIEWED, schema_at


@dataclasses.dataclass
class SourceNode:
    """A node as it was read under its own opset. Its inputs are in the newest form."""

    node: ir.Node
    opset: int
    inputs: Sequence[Any]
    attrs: dict[str, Any]  # every attribute of its version, with the defaults
    needed: Sequence[bool]  # for each result

    @classmethod
    def read(cls, node: ir.Node, opset: int, context: Context) -> "SourceNode":
        attrs = {name: context.attr(node, name) for name in _attribute_names(node, opset)}
        needed = [bool(value.uses()) or context.is_exposed(value) for value in node.outputs]
        return cls(node, opset, context.inputs(node), attrs, needed)

    @classmethod
    def matched(cls, node: ir.Node, opset: int) -> "SourceNode":
        """As `read`, within a rule, where the engine drops the results that nothing needs."""
        attrs = {name: attr(node, name) for name in _attribute_names(node, opset)}
        return cls(node, opset, inputs(node), attrs, [True] * len(node.outputs))

    @property
    def op_type(self) -> str:
        return self.node.op_type

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def rebuild(self, op: Builder, /, *inputs: Any, **changed: Any) -> Any:
        """The same operator on these inputs. An attribute that is changed to None is dropped."""
        newest = schema_at(self.op_type, REVIEWED)
        assert newest is not None
        kept = {n: self.attrs.get(n) for n in self.node.attributes if n in newest.attributes}
        return getattr(op, self.op_type)(*inputs, outputs=len(self.node.outputs), **kept | changed)


def _attribute_names(node: ir.Node, opset: int) -> list[str]:
    schema = schema_at(node.op_type, opset)
    return list(schema.attributes if schema else node.attributes)


Convert = Callable[[Builder, SourceNode], Any]
"""Returns the node's results under the builder's opset, or None if the node can stay."""


class Conversion(NamedTuple):
    """How to take an operator, in either direction, across the opsets that changed it."""

    convert: Convert
    changed_in: Sequence[int]
