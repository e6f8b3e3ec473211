"""What the trace asks about one node."""

from typing import Any

import onnx_ir as ir

from passwright import Dim, Refusal, Value, attr, fact, inputs, need
from passwright_standard.layout.axes import standard_name


class Site:
    """A node, with what is known of it at the sizes that it has now."""

    def __init__(self, node: ir.Node) -> None:
        self.node, self.name, self.inputs = node, standard_name(node), inputs(node)

    def attr(self, name: str) -> Any:
        return attr(self.node, name)

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def shape(self, index: int = 0) -> tuple[Dim, ...]:
        return _shape_of(self.input(index))

    def result_shape(self) -> tuple[Dim, ...]:
        return _shape_of(self.node.outputs[0])

    def content(self, index: int) -> tuple[Dim, ...] | None:
        value = self.input(index)
        return None if value is None else fact(value).content

    def numbers(self, index: int) -> list[int]:
        """The elements of a setting; none if it is left out."""
        content = self.content(index) if self.input(index) else ()
        numbers = [each for each in content or () if isinstance(each, int)]
        need(content is not None and len(numbers) == len(content), "has settings that vary")
        return numbers


def _shape_of(value: Value | None) -> tuple[Dim, ...]:
    shape = () if value is None else fact(value).shape
    if shape is None:
        raise Refusal("reads or gives a value of unknown rank")
    return shape
