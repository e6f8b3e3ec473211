"""The shape analysis: facts flow from the graph's inputs, and are kept current through edits."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright._analysis import arithmetic_shapes, dims, layout_shapes, onnx_inference  # noqa: F401
from passwright._analysis.dims import Dim, Expr, Symbol
from passwright._analysis.facts import (
    COUNTING_TYPES,
    MAX_CONTENT,
    UNKNOWN,
    Fact,
    Span,
    combined,
    numbers,
)
from passwright._analysis.forms import Form, Forms, schema_of
from passwright._analysis.site import RULES, Draft, Site, Undetermined
from passwright._analysis.spans import span_of
from passwright._model import walk
from passwright._model.const import Const
from passwright._model.editor import Editor

_MAX_WEIGHT = 48  # a longer expression becomes a new symbol, which bounds the cost of each node
_MAX_SWEEPS = 3
_ELEMENT_BOUNDS = {
    ir.DataType.INT64: dims.INT64,
    ir.DataType.INT32: (-(2**31), 2**31 - 1),
    ir.DataType.BOOL: (0, 1),
}
# What a rule raises for a node that could not run, as in a branch that is never taken.
_MALFORMED = (Undetermined, LookupError, ValueError, TypeError, ArithmeticError, AttributeError)

CustomInference = Callable[[Form, ir.Graph], Sequence[Fact] | None]


class InputSizes:
    """Symbols for the dynamic dimensions of the inputs. What is learnt of them outlives edits."""

    def __init__(self, nonempty: frozenset[object] = frozenset()) -> None:
        self.symbols: dict[object, Symbol] = {}
        self._nonempty = nonempty

    @staticmethod
    def keys(values: Iterable[ir.Value]) -> dict[tuple[ir.Value, int], object]:
        """For each dynamic axis, what it shares with the others that have the same size."""
        return {
            (value, axis): (None if isinstance(dim, int) or dim.value in ("?", "-1") else dim.value)
            or (value.name, axis)
            for value in values
            for axis, dim in enumerate(value.shape or ())
            if not isinstance(dim, int) or dim < 0
        }

    def shape(self, value: ir.Value) -> list[Dim]:
        sizes: list[Dim] = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
        for (_, axis), key in self.keys([value]).items():
            name = key if isinstance(key, str) else f"{value.name}[{axis}]"
            symbol = self.symbols.setdefault(key, Symbol(name, int(key in self._nonempty)))
            sizes[axis] = dims.of(symbol)
        return sizes


class Shapes:
    """The facts about a model's values: `shapes[value]`."""

    def __init__(
        self, editor: Editor, forms: Forms, inputs: InputSizes, custom: CustomInference
    ) -> None:
        self._editor, self._forms, self._inputs, self._custom = editor, forms, inputs, custom
        self._facts: MutableMapping[ir.Value, Fact] = {}
        self._symbols: MutableMapping[tuple[ir.Value, int], Expr] = {}
        self._stale: set[ir.Node] = set()
        self._learnt: list[tuple[Symbol, int, int]] | None = None  # old bounds, while sweeping

    def analyze(self) -> None:
        """Sweep the model. A bound learnt late can simplify earlier facts, so sweeps repeat."""
        for _ in range(_MAX_SWEEPS):
            self._facts.clear()
            self._learnt = []
            self._sweep(self._editor.model.graph)
            if not self._learnt:
                break
        for function in self._editor.model.functions.values():
            self._sweep_conditionally(function.graph)
        self._learnt = None

    def _sweep(self, graph: ir.Graph) -> None:
        for node in graph:
            for inner in walk.subgraphs(node):
                self._sweep_conditionally(inner)
            self._facts.update(zip(node.outputs, self._infer(node, graph)))

    def _sweep_conditionally(self, graph: ir.Graph) -> None:
        """A subgraph may never run, so what it requires holds only inside it."""
        outer, self._learnt = self._learnt, []
        self._sweep(graph)
        for symbol, low, high in reversed(self._learnt):
            symbol.low, symbol.high = low, high
        self._learnt = outer

    def _require(self, dim: Dim, least: int) -> None:
        if self._learnt is None:
            return
        for symbol, low, high in dims.consequences(dim, least):
            low, high = max(low, symbol.low), min(high, symbol.high)
            if low <= high and (low, high) != symbol.bounds():
                self._learnt.append((symbol, symbol.low, symbol.high))
                symbol.low, symbol.high = low, high

    @contextlib.contextmanager
    def supposing(self, facts: dict[ir.Value, Fact]) -> Iterator[None]:
        """Take `facts` as given, and afterwards forget all that was inferred meanwhile."""
        known, symbols = self._facts, self._symbols
        self._facts = collections.ChainMap(facts, known)
        self._symbols = collections.ChainMap({}, symbols)
        try:
            yield
        finally:
            self._facts, self._symbols = known, symbols

    def __getitem__(self, value: ir.Value | Const) -> Fact:
        if isinstance(value, Const):
            value = value.value
        fact = self._facts.get(value)
        if fact is None:
            producer = value.producer()
            if producer is None:
                fact = self._facts[value] = self._given(value)
            elif producer.graph is None:
                fact = UNKNOWN
            else:
                self._catch_up(producer)
                fact = self._facts[value]
        return fact

    def _catch_up(self, node: ir.Node) -> None:
        """Infer a node that was added since the sweep, after those it reads."""
        pending = [node]
        while pending:
            node = pending[-1]
            missing = [
                producer
                for value in node.inputs
                if value is not None and value not in self._facts
                if (producer := value.producer()) is not None and producer.graph is not None
            ]
            if missing:
                pending += missing
            else:
                self.add(pending.pop(), walk.graph_of(node))

    def add(self, node: ir.Node, graph: ir.Graph) -> None:
        """Infer a new node, which is or will be in `graph`."""
        learnt, self._learnt = self._learnt, None
        self._facts.update(zip(node.outputs, self._infer(node, graph)))
        self._learnt = learnt

    def equate(
        self, old: ir.Value, new: ir.Value, readers: Sequence[ir.Node], *, existed: bool
    ) -> None:
        """`new` has replaced `old` for `readers`, and what held of either holds of both.

        A value that `existed` keeps its own expressions, which other facts already use.
        """
        before = self._facts.get(old, UNKNOWN)
        after = combined(before, self[new])
        # What is known inside a branch may not hold for a value from outside it.
        if new.producer() is not None and new.graph is old.graph:
            self._facts[new] = combined(self[new], before) if existed else after
        if after is not before:
            self._stale.update(readers)

    def refresh(self, node: ir.Node) -> None:
        """Infer a node again if more has become known about its inputs."""
        if node not in self._stale:
            return
        self._stale.remove(node)
        for value, fact in zip(node.outputs, self._infer(node, walk.graph_of(node))):
            before = self._facts.get(value, UNKNOWN)
            self._facts[value] = after = combined(before, fact)
            if after is not before:
                self._stale.update(value.consumers())

    def _given(self, value: ir.Value) -> Fact:
        if const := self._editor.const(value):
            return _of_const(const)
        if not value.is_graph_input():
            tensor = value.const_value
            return UNKNOWN if tensor is None else Fact(tensor.dtype, tuple(tensor.shape))  # type: ignore[arg-type]
        dtype = value.type.dtype if isinstance(value.type, ir.TensorType) else None
        # Only the main graph's declared shapes are enforced: a loop's may change as it runs.
        if dtype is None or value.shape is None or value.graph is not self._editor.model.graph:
            return Fact(dtype)
        return self._finish(value, Draft(dtype, self._inputs.shape(value)), None)

    def _infer(self, node: ir.Node, graph: ir.Graph) -> list[Fact]:
        if node.op_type == "Constant" and node.outputs:
            const = self._editor.const(node.outputs[0])
            return [_of_const(const) if const else UNKNOWN] * len(node.outputs)
        form = self._forms.of(node, graph)
        if form is None:
            return [UNKNOWN] * len(node.outputs)
        facts = [None if value is None else self[value] for value in form.inputs]
        site = Site(form, facts, self._editor.const, self._require)
        drafts = self._drafts(site, graph)
        try:
            span = span_of(site, drafts[0].dtype)
        except _MALFORMED:
            span = None
        drafts += [Draft(None, None)] * (len(node.outputs) - len(drafts))
        spans = [span, *[span if form.op == "Split" else None] * len(node.outputs)]
        return list(map(self._finish, node.outputs, drafts, spans))

    def _drafts(self, site: Site, graph: ir.Graph) -> list[Draft]:
        form, node = site.form, site.form.node
        try:
            if rule := RULES.get(form.op):
                found = rule(site)
                return [found] if isinstance(found, Draft) else found
            if form.op == "If":
                return self._either_branch(site)
            if form.op in ("Loop", "Scan"):
                results = site.attr("body").outputs[form.op == "Loop" :]
                return [Draft(self[value].dtype, None) for value in results]
        except _MALFORMED:
            pass
        if node.domain and (custom := self._custom(form, graph)) is not None:
            return [Draft(*fact[:3]) for fact in custom]
        return onnx_inference.infer(site) or [self._declared(form, v) for v in node.outputs]

    def _either_branch(self, site: Site) -> list[Draft]:
        branches = [site.attr("else_branch"), site.attr("then_branch")]
        if choice := numbers(site.fact().content):
            branches = [branches[choice[0]]] * 2

        def common(a: Sequence[Dim] | None, b: Sequence[Dim] | None) -> list[Dim | None] | None:
            if a is None or b is None or len(a) != len(b):
                return None
            return [x if x == y else None for x, y in zip(a, b)]

        pairs = zip(*([self[value] for value in branch.outputs] for branch in branches))
        return [
            Draft(a.dtype or b.dtype, common(a.shape, b.shape), common(a.content, b.content))
            for a, b in pairs
        ]

    def _declared(self, form: Form, value: ir.Value) -> Draft:
        """Stored annotations may be stale, so their shapes count only for unknown operators."""
        node = form.node
        if not isinstance(value.type, ir.TensorType):
            return Draft(None, None)
        is_known = schema_of(node.domain, node.op_type, form.opset) is not None
        is_call = node.op_identifier() in self._editor.model.functions
        if value.shape is None or is_known or is_call:
            return Draft(value.type.dtype, None)
        shape: list[Dim | None] = []
        for dim in value.shape:
            symbol = None if isinstance(dim, int) else self._inputs.symbols.get(dim.value)
            shape.append(dim if isinstance(dim, int) else dims.of(symbol) if symbol else None)
        return Draft(value.type.dtype, shape)

    def _symbol(self, value: ir.Value, index: int, low: int, high: int) -> Expr:
        if (value, index) not in self._symbols:
            self._symbols[value, index] = dims.of(Symbol(f"?{len(self._symbols)}", low, high))
        return self._symbols[value, index]

    def _finish(self, value: ir.Value, draft: Draft, span: Span | None) -> Fact:
        dtype, sizes, content = draft
        if sizes is None:
            return Fact(dtype, None, None, span)
        shape = tuple(
            dim
            if (dim >= 0 if isinstance(dim, int) else dim and dims.weight(dim) <= _MAX_WEIGHT)
            else self._symbol(value, axis, 0, dims.INT64[1])
            for axis, dim in enumerate(sizes)
        )
        static = numbers(shape) if dtype in COUNTING_TYPES else None  # type: ignore[arg-type]
        if static is None or math.prod(static) > MAX_CONTENT:
            return Fact(dtype, shape, None, span)  # type: ignore[arg-type]
        assert dtype is not None
        low, high = _ELEMENT_BOUNDS[dtype]
        if content is None or len(content) != math.prod(static):
            content = [None] * math.prod(static)

        def element(index: int, dim: Dim | None) -> Dim:
            if dim is not None and dims.weight(dim) <= _MAX_WEIGHT:
                # A product of sizes fits 64 bits even where its loose bounds do not.
                if dtype == ir.DataType.INT64 and isinstance(dim, Expr):
                    return dim
                if low <= dims.bounds(dim)[0] and dims.bounds(dim)[1] <= high:
                    return dim
            least, most = (low, high) if span is None else (int(span[0]), int(span[1]))
            return least if least == most else self._symbol(value, ~index, least, most)

        elements = tuple(element(index, dim) for index, dim in enumerate(content))
        if elements:
            lows, highs = zip(*map(dims.bounds, elements))
            span = (min(lows), max(highs)) if low <= min(lows) and max(highs) <= high else span
        return Fact(dtype, static, elements, span)


def _of_const(const: Const) -> Fact:
    dtype = const.tensor.dtype
    if const.dtype.kind not in "biuf" or const.size > 1024:
        return Fact(dtype, const.shape)
    if dtype in COUNTING_TYPES and const.size <= MAX_CONTENT:
        content = tuple(map(int, const.numpy().flat))
        return Fact(dtype, const.shape, content, (min(content), max(content)) if content else None)
    if not const.size or (const.dtype.kind == "f" and const.size > MAX_CONTENT):
        return Fact(dtype, const.shape)
    low, high = const.numpy().min().item(), const.numpy().max().item()
    return Fact(dtype, const.shape, None, None if np.isnan(low) else (low, high))
