"""What the trace asks about one node."""

from typing import Any

import onnx_ir as ir

from passwright import Context, Dim, Refusal, Value, need
from passwright_standard.interface.dynamic.free_sizes import Label


class Site:
    """A node, with what is known of it at the sizes that it has now."""

    def __init__(self, node: ir.Node, context: Context) -> None:
        self.node, self._context = node, context
        self.inputs = context.inputs(node)

    def attr(self, name: str) -> Any:
        return self._context.attr(self.node, name)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def shape(self, index: int = 0) -> tuple[Dim, ...]:
        return self._shape_of(self.inputs[index] if self.has(index) else None)

    def result_shape(self) -> tuple[Dim, ...]:
        return self._shape_of(self.node.outputs[0])

    def _shape_of(self, value: Value | None) -> tuple[Dim, ...]:
        shape = () if value is None else self._context.fact(value).shape
        if shape is None:
            raise Refusal("reads or gives a value of unknown rank")
        return shape

    def axes(self, index: int = 0) -> list[Label]:
        """Labels for an input: the numbers of its axes."""
        return list(range(len(self.shape(index))))

    def axis(self) -> int:
        return int(self.attr("axis") or 0) % len(self.shape())

    def content(self, index: int) -> tuple[Dim, ...] | None:
        value = self.inputs[index] if self.has(index) else None
        return None if value is None else self._context.fact(value).content

    def numbers(self, index: int) -> list[int]:
        content = self.content(index)
        numbers = [each for each in content or () if isinstance(each, int)]
        need(content is not None and len(numbers) == len(content), "has settings that vary")
        return numbers

    def listed_axes(self, index: int, rank: int) -> list[int]:
        return [axis % rank for axis in self.numbers(index)] if self.has(index) else []

    def is_before_opset(self, version: int) -> bool:
        assert self.node.graph is not None
        return self.node.graph.opset_imports[""] < version
