"""Finding each way in which a rule's pattern fits the graph at one node.

A step gives an iterable with one item for each way to match, during which the bindings are in
place. Most steps have no choice, and give `_ONCE` or `_NEVER`. Only those that have one undo what
an earlier way has bound.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import SOFTMAXES, CanonicalOp
from passwright._ir.traits import Trait
from passwright._rewrite import literals
from passwright._rewrite.bindings import Match
from passwright._rewrite.patterns import ANY, Call, Either, Named, Output, Pattern, Variable
from passwright._rewrite.rules import CompiledRule, Parameter
from passwright._run.workspace import Workspace

Ways = Iterable[None]
_ONCE: Ways = (None,)
_NEVER: Ways = ()
_PLAIN = Parameter(ir.Value, optional=False)


class Matcher:
    """Backtracks through one rule's pattern. `nearest` keeps the best miss, if `explaining`."""

    def __init__(self, workspace: Workspace, rule: CompiledRule, *, explaining: bool) -> None:
        self._workspace, self._rule, self._explaining = workspace, rule, explaining
        self._const, self._form = workspace.editor.const, workspace.forms.of
        self._bound: dict[str | Call, Any] = {}
        self.nearest: tuple[int, list[ir.Node], str] | None = None

    def matches(self, node: ir.Node) -> Iterator[Match]:
        self._bound.clear()
        self.nearest = None
        return self._results((), node.outputs)

    def miss(self, reason: str, *details: object, complete: bool = False) -> Ways:
        if self._explaining:
            nodes = self._nodes()
            depth = 10_000 * complete + 100 * len(nodes) + len(self._bound)
            if self.nearest is None or depth > self.nearest[0]:
                self.nearest = depth, nodes, reason.format(*details) if details else reason
        return _NEVER

    def _nodes(self) -> list[ir.Node]:
        return [found for key, found in self._bound.items() if type(key) is Call]

    def _undo(self, count: int) -> None:
        """Keep only the first `count` bindings."""
        while len(self._bound) > count:
            self._bound.popitem()

    def _results(
        self, roots: tuple[ir.Value, ...], candidates: Sequence[ir.Value]
    ) -> Iterator[Match]:
        results, count = self._rule.results, len(self._bound)
        for value in candidates:
            if roots and (value in roots or value.graph is not roots[0].graph):
                continue
            self._undo(count)
            found = (*roots, value)
            for _ in self._value(results[len(roots)], value, None):
                if len(found) == len(results):
                    yield Match(self._rule, self._bound, found, self._nodes())
                else:
                    self.miss("found no partner for the pattern's next result")
                    yield from self._results(found, self._near(len(found)))

    def _near(self, index: int) -> list[ir.Value]:
        """Where a further result can lie: downstream of a value that is already bound."""
        found = [value for node in self._nodes() for value in node.outputs]
        for name, depth, _ in self._rule.names[index]:
            start = self._bound.get(name)
            if depth and isinstance(start, ir.Value):
                level = [start]
                for _ in range(depth):
                    level = [v for each in level for n in each.consumers() for v in n.outputs]
                found += level
        return list(dict.fromkeys(found))

    def _value(self, pattern: Pattern, value: ir.Value | None, user: CanonicalOp | None) -> Ways:
        if isinstance(pattern, Variable):
            return self._fits(pattern.name, value) and self._bind(pattern.name, value)
        if isinstance(pattern, Output):
            return self._output(pattern, value)
        if isinstance(pattern, Named):
            if pattern.name in self._bound:
                return self._bind(pattern.name, value)
            self._bound[pattern.name] = value
            return self._value(pattern.pattern, value, user)
        if isinstance(pattern, Either):
            return self._either(pattern.options, value, user)
        return self._literal(pattern.value, value, user)

    def _either(
        self, options: Sequence[Pattern], value: ir.Value | None, user: CanonicalOp | None
    ) -> Ways:
        count = len(self._bound)
        for option in options:
            self._undo(count)
            yield from self._value(option, value, user)

    def _bind(self, name: str | Call, found: Any) -> Ways:
        if name == ANY:
            return _ONCE
        first = self._bound.setdefault(name, found)
        if first is found or self._same(first, found):
            return _ONCE
        what = name if isinstance(name, str) else "node"
        return self.miss("expected the same {} in both places", what)

    def _same(self, a: Any, b: Any) -> bool:
        if isinstance(a, ir.Value) and isinstance(b, ir.Value):
            return literals.are_alike(self._const(a), self._const(b))
        return bool(a == b)

    def _fits(self, name: str, value: ir.Value | None) -> Ways:
        """Whether a value is what the rule's annotation of `name` asks for."""
        kind, optional = self._rule.parameters.get(name, _PLAIN)
        if value is None:
            return _ONCE if optional or name == ANY else self.miss("the input {} is left out", name)
        if kind is ir.Value or kind is ir.Node:
            return _ONCE
        const = self._const(value)
        if const is None:
            return self.miss("{} is not a constant", name)
        if kind is list and (const.ndim > 1 or const.size > 4096):
            return self.miss("{} is not a short list", name)
        if kind in (int, float) and const.size != 1:
            return self.miss("{} is not a single number", name)
        return _ONCE

    def _literal(self, literal: Any, value: ir.Value | None, user: CanonicalOp | None) -> Ways:
        const = None if value is None else self._const(value)
        if literal is None or const is None:
            fits = literal is None and value is None
        else:
            fits = literals.holds(const, literal, self._rule.tolerance) and (
                isinstance(literal, list | tuple)
                or literals.acts_as_number(const, user, self._workspace)
            )
        if fits:
            return _ONCE
        is_shown = self._explaining and const is not None and const.size <= 8
        found = const.tolist() if const and is_shown else "something else"
        return self.miss("expected {}, found {}", literal, found)

    def _output(self, pattern: Output, value: ir.Value | None) -> Ways:
        call, node = pattern.call, None if value is None else value.producer()
        if value is None or node is None:
            return self.miss("expected {}, found no node", call)
        if call.operators and (found := walk.operator_name(node)) not in call.operators:
            return self.miss("expected {}, found {}", call, found)
        form = self._form(node)
        if value.index() != pattern.index or form is None:
            return self.miss("{} is not in a form that the pattern can read", node.op_type)
        if call.max_outputs is not None and len(node.outputs) > call.max_outputs:
            return self.miss("{} has more results than the pattern", form.op)
        if call in self._bound:
            return self._bind(call, node)
        if call.operators and form.op in SOFTMAXES and not self._means_one_axis(form):
            return self.miss("{} works on several axes before opset 13", form.op)
        if call.operators and form.op == "Gemm" and not self._multiplies_matrices(form):
            return self.miss("Gemm may take more than matrices from opset 29")
        self._bound[call] = node
        if not self._attributes(call, form):
            return _NEVER
        has_two = call.operators and len(set(form.inputs)) == 2
        if has_two and Trait.COMMUTATIVE in self._workspace.traits(node):
            return self._both_orders(call, form)
        return self._inputs(call.inputs, form.inputs, form)

    def _multiplies_matrices(self, form: CanonicalOp) -> bool:
        return form.opset < 29 or len(self._workspace.shapes[form.node.outputs[0]].shape or ()) == 2

    def _means_one_axis(self, form: CanonicalOp) -> bool:
        if form.opset >= 13 or form.attr("axis") == -1:
            return True
        shape = self._workspace.shapes[form.node.outputs[0]].shape
        return shape is not None and form.attr("axis") == len(shape) - 1

    def _attributes(self, call: Call, form: CanonicalOp) -> Ways:
        for name, pattern in call.attributes.items():
            found = form.attr(name)
            if isinstance(pattern, Variable):
                parameter = self._rule.parameters.get(pattern.name)
                if found is None and parameter is not None and not parameter.optional:
                    return self.miss("{} has no {}", form.op, name)
                if not self._bind(pattern.name, found):
                    return _NEVER
            elif not literals.attribute_is(form, name, pattern.value, self._rule.tolerance):
                return self.miss("expected {}={}, found {}", name, pattern.value, found)
        if call.rest is None:
            for name, found in form.given.items():
                if name not in call.attributes and not literals.is_default(form, name, found):
                    return self.miss("{} has {}={}", form.op, name, found)
        elif call.rest != ANY:
            rest = {name: v for name, v in form.given.items() if name not in call.attributes}
            return self._bind(call.rest, rest)
        return _ONCE

    def _both_orders(self, call: Call, form: CanonicalOp) -> Ways:
        count = len(self._bound)
        yield from self._inputs(call.inputs, form.inputs, form)
        self._undo(count)
        yield from self._inputs(call.inputs, form.inputs[::-1], form)

    def _inputs(
        self, patterns: Sequence[Pattern], values: Sequence[ir.Value | None], form: CanonicalOp
    ) -> Ways:
        for index, pattern in enumerate(patterns):
            if isinstance(pattern, Variable) and pattern.many:
                return self._several(pattern.name, patterns[index + 1 :], values[index:], form)
            ways = self._value(pattern, values[index] if index < len(values) else None, form)
            if ways is _NEVER:
                return _NEVER
            if ways is not _ONCE:
                later = patterns[index + 1 :], values[index + 1 :], form
                return (way for _ in ways for way in self._inputs(*later))
        if len(values) > len(patterns):
            return self.miss("{} has more inputs than the pattern", form.op)
        return _ONCE

    def _several(
        self,
        name: str,
        later: Sequence[Pattern],
        values: Sequence[ir.Value | None],
        form: CanonicalOp,
    ) -> Ways:
        """`*name` takes ever more of the values, and the `later` patterns take the others."""
        count, is_free = len(self._bound), name not in self._rule.parameters
        for taken in range(len(values) + 1):
            self._undo(count)
            if taken and not is_free and not self._fits(name, values[taken - 1]):
                return
            if (later or taken == len(values)) and self._bind(name, tuple(values[:taken])):
                yield from self._inputs(later, values[taken:], form)
