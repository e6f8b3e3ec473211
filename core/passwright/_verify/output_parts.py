"""Which part each element of an output belongs to.

The model gets a twin of each joined output. In the twin, each operand of the Concat is filled with
its number, and then goes through the same views. So it is right for every size of input.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._rewrite.builder import Builder
from passwright._run.workspace import Workspace

_MOST_STEPS = 64  # back from the output


class Labeller:
    def __init__(self, workspace: Workspace, op: Builder) -> None:
        self._workspace, self._op = workspace, op
        self.names: list[str] = []  # of the parts, by their numbers
        self._twins: dict[tuple[ir.Value, bool], ir.Value | None] = {}

    def twin(self, value: ir.Value, steps: int = 0, *, is_joined: bool = False) -> ir.Value | None:
        """None for a value of one piece. Behind one that `is_joined`, only views are followed."""
        if (value, is_joined) not in self._twins:
            node = value.producer()
            is_end = node is None or steps > _MOST_STEPS
            found = None if is_end else self._twin(value, steps + 1, is_joined)
            self._twins[value, is_joined] = found
        return self._twins[value, is_joined]

    def _twin(self, value: ir.Value, steps: int, is_joined: bool) -> ir.Value | None:
        op, workspace, node = self._op, self._workspace, value.producer()
        assert node is not None
        if (form := workspace.forms.of(node)) is None or not form.inputs:
            return None
        name, traits, inputs = walk.operator_name(node), workspace.traits(node), form.inputs
        varying = [each for each in inputs if each and not workspace.editor.const(each)]

        def part(operand: ir.Value | None) -> ir.Value:
            assert operand is not None
            return self.twin(operand, steps, is_joined=True) or self._filled(operand)

        found: ir.Value | tuple[ir.Value, ...] | None = None
        if name == "Concat" and len(inputs) > 1:
            found = op.remake(node, *map(part, inputs))
        elif name == "Where" and not all(each in varying for each in inputs[1:]):
            found = op.Where(inputs[0], part(inputs[1]), part(inputs[2]))
        elif name == "Pad" and form.attr("mode") == "constant":
            padding = np.float32(self._number("padding"))
            found = op.remake(node, part(inputs[0]), inputs[1], padding, *inputs[3:])
        elif Trait.MOVES_DATA in traits and inputs[0] is not None:
            if source := self.twin(inputs[0], steps, is_joined=is_joined):
                found = op.remake(node, source, *inputs[1:])
        elif traits & (Trait.UNARY | Trait.ELEMENTWISE) and len(varying) == 1:
            is_followed = not is_joined or name == "Cast"
            if is_followed and (source := self.twin(varying[0], steps, is_joined=is_joined)):
                found = op.Expand(source, op.Shape(value))
        return found[node.outputs.index(value)] if isinstance(found, tuple) else found

    def _filled(self, operand: ir.Value) -> ir.Value:
        number = np.float32(self._number(operand.name or "constant"))
        filled: ir.Value = self._op.Expand(number, self._op.Shape(operand))
        return filled

    def _number(self, name: str) -> int:
        self.names.append(name)
        return len(self.names) - 1
