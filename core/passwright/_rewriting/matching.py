"""Finding each way in which a rule's pattern fits the graph at one node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.forms import COMMUTATIVE, SOFTMAXES, Form
from passwright._model import walk
from passwright._model.const import Const
from passwright._rewriting.patterns import (
    ANY,
    Call,
    Either,
    Literal,
    Named,
    Output,
    Pattern,
    Variable,
)
from passwright._rewriting.rules import Parameter, Rule
from passwright._rewriting.workspace import Refusal, Workspace

_BROADCASTING = COMMUTATIVE | frozenset(
    {"Sub", "Div", "Pow", "Mod", "Where", "PRelu", "Clip", "Pad"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
_PLAIN = Parameter(ir.Value, optional=False)

Found = Iterator[None]  # yields once for each way to match, with the bindings in place


class Matcher:
    """Backtracks through one rule's pattern. `nearest` keeps the best miss, if `explaining`."""

    def __init__(self, workspace: Workspace, rule: Rule, *, explaining: bool) -> None:
        self._workspace, self._rule, self._explaining = workspace, rule, explaining
        self._const, self._form = workspace.editor.const, workspace.forms.of
        self._bound: dict[object, Any] = {}
        self.nodes: list[ir.Node] = []
        self.roots: list[ir.Value] = []
        self.nearest: tuple[int, tuple[ir.Node, ...], str] | None = None

    def miss(self, reason: str, *details: object, complete: bool = False) -> None:
        if not self._explaining:
            return
        depth = 10_000 * complete + 100 * len(self.nodes) + len(self._bound)
        if self.nearest is None or depth > self.nearest[0]:
            self.nearest = depth, tuple(self.nodes), reason.format(*details) if details else reason

    def matches(self, node: ir.Node) -> Found:
        self._bound.clear()
        self.nodes.clear()
        self.roots.clear()
        self.nearest = None
        indexed = len(self._rule._results) > 1 or len(node.outputs) > 1
        return self._results(0, node.outputs if indexed else node.outputs[:1])

    def _results(self, index: int, candidates: Sequence[ir.Value]) -> Found:
        results = self._rule._results
        for value in candidates:
            if value in self.roots or (self.roots and value.graph is not self.roots[0].graph):
                continue
            self.roots.append(value)
            for _ in self._value(results[index], value, None):
                if index + 1 == len(results):
                    yield
                else:
                    self.miss("found no partner for the pattern's next result")
                    yield from self._results(index + 1, self._near(index + 1))
            self.roots.pop()

    def _near(self, index: int) -> list[ir.Value]:
        """Where a further result can lie: downstream of a value that is already bound."""
        found = [value for node in self.nodes for value in node.outputs]
        for name, depth, _ in self._rule._names[index]:
            start = self._bound.get(name)
            if depth and isinstance(start, ir.Value):
                level = [start]
                for _ in range(depth):
                    level = [v for each in level for n in each.consumers() for v in n.outputs]
                found += level
        return list(dict.fromkeys(found))

    def _value(self, pattern: Pattern, value: ir.Value | None, reader: Form | None) -> Found:
        if isinstance(pattern, Variable):
            return self._bind(pattern.name, value) if self._fits(pattern.name, value) else iter(())
        if isinstance(pattern, Output):
            return self._output(pattern, value)
        if isinstance(pattern, Named):
            return self._named(pattern, value, reader)
        if isinstance(pattern, Either):
            return (_ for option in pattern.options for _ in self._value(option, value, reader))
        return iter([None] if self._is_literal(pattern.value, value, reader) else ())

    def _named(self, pattern: Named, value: ir.Value | None, reader: Form | None) -> Found:
        is_repeat = pattern.name in self._bound
        for _ in self._bind(pattern.name, value):
            yield from [None] if is_repeat else self._value(pattern.pattern, value, reader)

    def _bind(self, name: object, found: Any) -> Found:
        if name == ANY:
            yield
        elif name not in self._bound:
            self._bound[name] = found
            yield
            del self._bound[name]
        elif self._same(self._bound[name], found):
            yield
        else:
            self.miss(
                "expected the same {} in both places", name if isinstance(name, str) else "node"
            )

    def _same(self, a: Any, b: Any) -> bool:
        if a is b or not (isinstance(a, ir.Value) and isinstance(b, ir.Value)):
            return a is b or bool(a == b)
        first, second = self._const(a), self._const(b)
        if first is None or second is None or first.size > 64:
            return False
        alike = (first.dtype, first.shape) == (second.dtype, second.shape)
        return alike and first.numpy().tobytes() == second.numpy().tobytes()

    def _fits(self, name: str, value: ir.Value | None) -> bool:
        kind, optional = self._rule._parameters.get(name, _PLAIN)
        if value is None:
            if not (optional or name == ANY):
                self.miss("the input {} is left out", name)
            return optional or name == ANY
        if kind is ir.Value or kind is ir.Node:
            return True
        const = self._const(value)
        if const is None:
            self.miss("{} is not a constant", name)
        elif kind is list and (const.ndim > 1 or const.size > 4096):
            self.miss("{} is not a short list", name)
        elif kind in (int, float) and const.size != 1:
            self.miss("{} is not a single number", name)
        else:
            return True
        return False

    def _is_literal(self, literal: Any, value: ir.Value | None, reader: Form | None) -> bool:
        const = None if value is None else self._const(value)
        if literal is None or const is None:
            fits = literal is None and value is None
        elif isinstance(literal, list | tuple):
            fits = const.shape == np.shape(literal) and self._equals(const, literal)
        else:
            fits = (
                const.size == 1 and self._equals(const, literal) and self._is_scalar(const, reader)
            )
        if not fits:
            found = const.tolist() if const and const.size <= 8 and self._explaining else None
            self.miss(
                "expected {}, found {}", literal, "something else" if found is None else found
            )
        return fits

    def _equals(self, const: Const, literal: Any) -> bool:
        if const.dtype.kind in "biu":
            return bool((const.numpy() == np.asarray(literal)).all())
        if (const.numpy() == np.asarray(literal).astype(const.dtype)).all():
            return True
        tolerance = self._rule._tolerance
        return bool(tolerance) and np.allclose(const.numpy().astype(float), literal, tolerance, 0)

    def _is_scalar(self, const: Const, reader: Form | None) -> bool:
        """One element in several dimensions acts as a number only if it raises no rank."""
        if const.ndim == 0 or reader is None or reader.op not in _BROADCASTING:
            return const.ndim == 0
        shapes = self._workspace.shapes
        others = [shapes[v].shape for v in reader.inputs if v is not None and v is not const.value]
        return any(len(shape or ()) >= const.ndim for shape in others)

    def _output(self, pattern: Output, value: ir.Value | None) -> Found:
        call, node = pattern.call, None if value is None else value.producer()
        if value is None or node is None:
            self.miss("expected {}, found no node", " or ".join(call.operators))
            return
        if call.operators and walk.operator_name(node) not in call.operators:
            self.miss(
                "expected {}, found {}", " or ".join(call.operators), walk.operator_name(node)
            )
            return
        form = self._form(node)
        if value.index() != pattern.index or form is None:
            self.miss("{} is not in a form that the pattern can read", node.op_type)
        elif call.max_outputs is not None and len(node.outputs) > call.max_outputs:
            self.miss("{} has more results than the pattern", form.op)
        elif call in self._bound:
            yield from self._bind(call, node)
        elif call.operators and form.op in SOFTMAXES and not self._means_one_axis(form):
            self.miss("{} works on several axes before opset 13", form.op)
        elif call.operators and form.op == "Gemm" and not self._multiplies_matrices(form):
            self.miss("Gemm may take more than matrices from opset 29")
        else:
            self._bound[call] = node
            self.nodes.append(node)
            for _ in self._attributes(call, form, list(call.attributes.items())):
                yield from self._inputs(call.inputs, form.inputs, form)
                if form.op in COMMUTATIVE and call.operators and len(set(form.inputs)) == 2:
                    yield from self._inputs(call.inputs, form.inputs[::-1], form)
            self.nodes.pop()
            del self._bound[call]

    def _multiplies_matrices(self, form: Form) -> bool:
        return form.opset < 29 or len(self._workspace.shapes[form.node.outputs[0]].shape or ()) == 2

    def _means_one_axis(self, form: Form) -> bool:
        if form.opset >= 13 or form.attr("axis") == -1:
            return True
        shape = self._workspace.shapes[form.node.outputs[0]].shape
        return shape is not None and form.attr("axis") == len(shape) - 1

    def _attributes(
        self, call: Call, form: Form, pending: Sequence[tuple[str, Variable | Literal]]
    ) -> Found:
        if not pending:
            rest = {name: v for name, v in form.given.items() if name not in call.attributes}
            odd = next((n for n, v in rest.items() if not _is_default(form, n, v)), None)
            if call.rest is not None:
                yield from self._bind(call.rest, rest)
            elif odd is None:
                yield
            else:
                self.miss("{} has {}={}", form.op, odd, rest[odd])
            return
        (name, pattern), found = pending[0], form.attr(pending[0][0])
        if isinstance(pattern, Variable):
            parameter = self._rule._parameters.get(pattern.name)
            if found is None and parameter is not None and not parameter.optional:
                self.miss("{} has no {}", form.op, name)
                return
            for _ in self._bind(pattern.name, found):
                yield from self._attributes(call, form, pending[1:])
        elif self._attribute_equals(found, pattern.value) or (
            found is None and name != "kernel_shape" and _is_default(form, name, pattern.value)
        ):
            yield from self._attributes(call, form, pending[1:])
        else:
            self.miss("expected {}={}, found {}", name, pattern.value, found)

    def _attribute_equals(self, found: Any, literal: Any) -> bool:
        if isinstance(found, float) and isinstance(literal, int | float):
            close = abs(found - literal) <= self._rule._tolerance * abs(literal)
            return close or bool(np.float32(found) == np.float32(literal))
        return bool(found == (list(literal) if isinstance(literal, tuple) else literal))

    def _inputs(
        self, pending: Sequence[Pattern], values: Sequence[ir.Value | None], form: Form
    ) -> Found:
        if not pending:
            if values:
                self.miss("{} has more inputs than the pattern", form.op)
            else:
                yield
            return
        pattern, rest = pending[0], pending[1:]
        if not (isinstance(pattern, Variable) and pattern.many):
            for _ in self._value(pattern, values[0] if values else None, form):
                yield from self._inputs(rest, values[1:], form)
            return
        is_free = pattern.name not in self._rule._parameters
        for count in range(len(values) + 1):
            if count and not is_free and not self._fits(pattern.name, values[count - 1]):
                return
            if rest or count == len(values):
                for _ in self._bind(pattern.name, tuple(values[:count])):
                    yield from self._inputs(rest, values[count:], form)

    def check_readers(self) -> None:
        """Refuse if an inner value must outlive the match, and the rule does not allow that."""
        shared, editor = self._rule._shared, self._workspace.editor
        if shared is True or len(self.nodes) == 1:
            return
        matched, replaced = set(self.nodes), {root.producer() for root in self.roots}
        staying = [self._bound.get(name) for name in shared or ()]
        exempt: set[ir.Node | None] = set(replaced)
        while staying:
            value = staying.pop()
            node = value.producer() if isinstance(value, ir.Value) else None
            if node is not None and node in matched and node not in exempt:
                exempt.add(node)
                staying += node.inputs
        found = [self._bound.get(name) for name in self._rule._operands]
        operands = [v for each in found for v in (each if isinstance(each, tuple) else [each])]
        for node in self.nodes:
            for value in () if node in exempt else node.outputs:
                if editor.is_exposed(value):
                    raise Refusal(f"{node.op_type}'s result is an output, or is to be kept")
                other = next((use.node for use in value.uses() if use.node not in matched), None)
                if other is not None:
                    raise Refusal(f"{node.op_type}'s result is also read by {walk.describe(other)}")
                if value in operands:
                    raise Refusal(f"{node.op_type}'s result is also an operand of the match")
                if node.graph is not self.roots[0].graph:
                    raise Refusal(f"{node.op_type} lies outside the subgraph")

    def arguments(self) -> dict[str, Any]:
        return {
            name: self._argument(kind, self._bound.get(name))
            for name, (kind, _) in self._rule._parameters.items()
        }

    def _argument(self, kind: Any, found: Any) -> Any:
        if isinstance(found, tuple):
            return [self._argument(kind, each) for each in found]
        if not isinstance(found, ir.Value) or kind is ir.Value:
            return found.copy() if isinstance(found, list | dict) else found
        if kind is ir.Node:
            return found.producer()
        const = self._const(found)
        if const is None:
            raise Refusal("a value is not a constant")
        if kind is Const:
            return const
        return const.numpy().reshape(-1).tolist() if kind is list else const.item()


def _is_default(form: Form, name: str, value: Any) -> bool:
    """The schemas give some defaults only in words."""
    if name in form.defaults or form.node.domain:
        return bool(value == form.defaults.get(name))
    if name in ("strides", "dilations", "pads", "output_padding"):
        return set(value) <= {int(name in ("strides", "dilations"))}
    return name == "kernel_shape" and form.op.startswith("Conv")
