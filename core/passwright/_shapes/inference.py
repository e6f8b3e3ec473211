"""The shape analysis: facts flow from the graph's inputs, and are kept current through edits."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp, CanonicalOps, schema_of
from passwright._ir.const import Const
from passwright._ir.editor import Editor
from passwright._shapes import (
    arithmetic_rules,
    dims,
    layout_rules,
    ml_rules,
    onnx_inference,
    stored_shapes,
)
from passwright._shapes.dims import Dim, Symbol
from passwright._shapes.facts import UNKNOWN, Fact, combined, numbers, of_constant
from passwright._shapes.input_sizes import InputSizes, Tie
from passwright._shapes.meetings import meetings
from passwright._shapes.rule_context import (
    PartialFact,
    RuleContext,
    Undetermined,
)
from passwright._shapes.unknowns import Unknowns
from passwright._shapes.value_ranges import range_of

_MAX_SWEEPS = 3
# What a rule raises for a node that could not run, as in a branch that is never taken.
_CANNOT_RUN = (Undetermined, dims.Undecided, LookupError, ValueError, ArithmeticError)
# What it raises for a node that is not even valid, as for lack of an attribute.
_INVALID = (TypeError, AttributeError)

RULES = {**arithmetic_rules.RULES, **layout_rules.RULES, **ml_rules.RULES}
# The other rules depend on nothing but the facts and plain attributes, so their answers are reused.
_READ_TENSORS = frozenset({"ConstantOfShape", "Resize", "Upsample"})

CustomInference = Callable[[CanonicalOp, ir.Graph], Sequence[Fact] | None]


class Shapes:
    """The facts about a model's values: `shapes[value]`."""

    def __init__(
        self,
        editor: Editor,
        forms: CanonicalOps,
        inputs: InputSizes,
        custom: CustomInference,
        *,
        strict: bool,
    ) -> None:
        self._excused = _CANNOT_RUN if strict else _CANNOT_RUN + _INVALID
        self._editor, self._forms, self._inputs, self._custom = editor, forms, inputs, custom
        self._facts: MutableMapping[ir.Value, Fact] = {}
        self._unknowns = Unknowns({})
        # Layers repeat, and so do the questions. The answers hold while no symbol's bounds move.
        self._answers: dict[Hashable, list[Fact]] = {}
        self._stale: set[ir.Node] = set()
        self._learnt: list[tuple[Symbol, int, int]] | None = None  # old bounds, while sweeping
        self._ties: set[Tie] | None = None  # of the graph that is being swept, if any are wanted

    def analyze(self) -> None:
        """Sweep the model. What is learnt late can simplify earlier facts, so sweeps repeat."""
        graph, sweeps = self._editor.model.graph, 0
        for value in graph.inputs:
            if not self._editor.const(value):
                self._inputs.shape(value)
        while sweeps < _MAX_SWEEPS:
            self._facts.clear()
            self._learnt = []
            if ties := self._sweep(graph):
                self._inputs.tie(ties)
                self._answers = {}
            elif self._learnt:
                sweeps += 1
            else:
                break
        for function in self._editor.model.functions.values():
            self._sweep_conditionally(function.graph)
        self._learnt = self._ties = None

    def _sweep(self, graph: ir.Graph) -> set[Tie]:
        """Returns the ties that hold whenever the graph runs."""
        ties: set[Tie] = set()
        for node in graph:
            if subgraphs := walk.subgraphs(node):
                found = {inner: self._sweep_conditionally(inner) for inner in subgraphs}
                ties |= self._lasting(node, found)
            self._ties = ties if self._inputs.has_untied else None
            self._facts.update(zip(node.outputs, self._infer(node, graph)))
        return ties

    def _sweep_conditionally(self, graph: ir.Graph) -> set[Tie]:
        """A subgraph may never run, so what it requires holds only inside it."""
        outer, self._learnt = self._learnt, []
        ties = self._sweep(graph)
        for symbol, low, high in reversed(self._learnt):
            self._bound(symbol, low, high)
        self._learnt = outer
        return ties

    def _lasting(self, node: ir.Node, ties: Mapping[ir.Graph, set[Tie]]) -> set[Tie]:
        """Those that both branches make, or that concern an input which only one subgraph reads."""
        lasting = set.intersection(*ties.values()) if node.op_type == "If" else set()
        for graph in filter(ties.__getitem__, ties):
            inside = set(walk.nodes_under(graph))
            inputs = self._editor.model.graph.inputs
            private = {value.name for value in inputs if inside.issuperset(value.consumers())}
            lasting |= {tie for tie in ties[graph] if any(name in private for name, _ in tie)}
        return lasting

    def _require(self, dim: Dim, least: int) -> None:
        if self._learnt is None:
            return
        for symbol, low, high in dims.consequences(dim, least):
            low, high = max(low, symbol.low), min(high, symbol.high)
            if low <= high and (low, high) != symbol.bounds():
                self._learnt.append((symbol, symbol.low, symbol.high))
                self._bound(symbol, low, high)

    def _bound(self, symbol: Symbol, low: int, high: int) -> None:
        symbol.low, symbol.high = low, high
        self._answers = {}

    @contextlib.contextmanager
    def supposing(self, facts: dict[ir.Value, Fact]) -> Iterator[None]:
        """Take `facts` as given, and afterwards forget all that was inferred meanwhile."""
        known, unknowns = self._facts, self._unknowns
        self._facts, self._unknowns = collections.ChainMap(facts, known), unknowns.scratch()
        try:
            yield
        finally:
            self._facts, self._unknowns = known, unknowns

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

    def const(self, value: ir.Value) -> Const | None:
        return self._editor.const(value)

    def confirms(self, value: ir.Value, stored: ir.Shape) -> bool:
        """Whether a shape that the model stores is known to be the value's."""
        return stored_shapes.is_confirmed(stored, self[value].shape, self._inputs)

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
        self, old: ir.Value, new: ir.Value, users: Sequence[ir.Node], *, existed: bool
    ) -> None:
        """`new` has replaced `old` for `users`, and what held of either holds of both.

        A value that `existed` keeps its own expressions, which other facts already use.
        """
        before = self._facts.get(old, UNKNOWN)
        after = combined(before, self[new])
        # What is known inside a branch may not hold for a value from outside it.
        if new.producer() is not None and new.graph is old.graph:
            self._facts[new] = combined(self[new], before) if existed else after
        if after is not before:
            self._stale.update(users)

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
            return of_constant(const)
        if not value.is_graph_input():
            tensor = value.const_value
            return UNKNOWN if tensor is None else Fact(tensor.dtype, tuple(tensor.shape))  # type: ignore[arg-type]
        dtype = value.type.dtype if isinstance(value.type, ir.TensorType) else None
        # Only the main graph's declared shapes are enforced: a loop's may change as it runs.
        if dtype is None or value.shape is None or value.graph is not self._editor.model.graph:
            return Fact(dtype)
        return self._unknowns.fill(value, PartialFact(dtype, self._inputs.shape(value)), None)

    def _infer(self, node: ir.Node, graph: ir.Graph) -> list[Fact]:
        if node.op_type == "Constant" and node.outputs:
            const = self._editor.const(node.outputs[0])
            return [of_constant(const) if const else UNKNOWN] * len(node.outputs)
        form = self._forms.of(node, graph)
        if form is None:
            return [UNKNOWN] * len(node.outputs)
        facts = [None if value is None else self[value] for value in form.inputs]
        if self._ties is not None:
            with contextlib.suppress(*self._excused):
                for pair in meetings(form, facts):
                    self._ties.update(self._inputs.ties_between(*pair))
        question = None
        if form.op in RULES and form.op not in _READ_TENSORS:
            question = form.op, form.opset, repr(form.given), len(node.outputs), *facts
        if (found := self._answers.get(question)) is not None:
            return found
        context = RuleContext(form, facts, self._editor.const, self._require)
        answers, uses = self._answers, self._unknowns.uses
        partials = self._by_rule(context)
        found = self._completed(context, partials or self._otherwise(context, graph))
        # A symbol belongs to one value, and an answer from outside a sweep has skipped its lessons.
        if question and partials and self._unknowns.uses == uses and self._learnt is not None:
            answers[question] = found
        return found

    def _completed(self, context: RuleContext, partials: list[PartialFact]) -> list[Fact]:
        outputs = context.form.node.outputs
        try:
            span = range_of(context, partials[0].dtype)
        except self._excused:
            span = None
        partials = [*partials, *[PartialFact(None, None)] * (len(outputs) - len(partials))]
        spans = [span, *[span if context.form.op == "Split" else None] * len(outputs)]
        return list(map(self._unknowns.fill, outputs, partials, spans))

    def _by_rule(self, context: RuleContext) -> list[PartialFact] | None:
        rule = RULES.get(context.form.op)
        try:
            found = rule and rule(context)
        except self._excused:
            return None
        return [found] if isinstance(found, PartialFact) else found

    def _otherwise(self, context: RuleContext, graph: ir.Graph) -> list[PartialFact]:
        form, node = context.form, context.form.node
        try:
            if form.op == "If":
                return self._either_branch(context)
            if form.op in ("Loop", "Scan"):
                results = context.attr("body").outputs[form.op == "Loop" :]
                return [PartialFact(self[value].dtype, None) for value in results]
        except self._excused:
            pass
        if node.domain == walk.PARTITION_DOMAIN and (results := self._of_partition(node)):
            return results
        if node.domain and (custom := self._custom(form, graph)) is not None:
            return [PartialFact(*fact[:3]) for fact in custom]
        return onnx_inference.infer(context) or [self._declared(form, v) for v in node.outputs]

    def _of_partition(self, call: ir.Node) -> list[PartialFact] | None:
        """The results that a partition states, if it is given just what it was made for."""
        function = self._editor.model.functions.get(call.op_identifier())
        if function is None or any(
            given is None or not _is_as_stated(self[given], _stated(parameter))
            for given, parameter in zip(call.inputs, function.inputs)
        ):
            return None
        return list(map(_stated, function.outputs))

    def _either_branch(self, context: RuleContext) -> list[PartialFact]:
        branches = [context.attr("else_branch"), context.attr("then_branch")]
        if choice := numbers(context.fact().content):
            branches = [branches[choice[0]]] * 2

        def common(a: Sequence[Dim] | None, b: Sequence[Dim] | None) -> list[Dim | None] | None:
            if a is None or b is None or len(a) != len(b):
                return None
            return [x if x == y else None for x, y in zip(a, b)]

        pairs = zip(*([self[value] for value in branch.outputs] for branch in branches))
        return [
            PartialFact(a.dtype or b.dtype, common(a.shape, b.shape), common(a.content, b.content))
            for a, b in pairs
        ]

    def _declared(self, form: CanonicalOp, value: ir.Value) -> PartialFact:
        """Stored annotations may be stale, so their shapes count only for unknown operators."""
        node = form.node
        if not isinstance(value.type, ir.TensorType):
            return PartialFact(None, None)
        is_known = schema_of(node.domain, node.op_type, form.opset) is not None
        is_call = node.op_identifier() in self._editor.model.functions
        if value.shape is None or is_known or is_call:
            return PartialFact(value.type.dtype, None)
        operands = [(v, self[v].shape) for v in form.inputs if v and not self._editor.const(v)]
        sizes = stored_shapes.credible_sizes(value.shape, operands, self._inputs)
        return PartialFact(value.type.dtype, sizes)


def _is_as_stated(fact: Fact, stated: PartialFact) -> bool:
    if fact.dtype != stated.dtype or stated.shape is None:
        return fact.dtype == stated.dtype
    if fact.shape is None or len(fact.shape) != len(stated.shape):
        return False
    return all(wanted in (None, size) for size, wanted in zip(fact.shape, stated.shape))


def _stated(value: ir.Value) -> PartialFact:
    """The stored type of a tensor, with None for each size that is no number."""
    if not isinstance(value.type, ir.TensorType):
        return PartialFact(None, None)
    if value.shape is None:
        return PartialFact(value.dtype, None)
    return PartialFact(value.dtype, tuple(n if isinstance(n, int) else None for n in value.shape))
