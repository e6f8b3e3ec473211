"""A model under edit, with the analyses that are kept current beside it."""

from __future__ import annotations

import contextlib
import contextvars
import typing
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from passwright._analysis.custom_ops import (
    Operator,
    OperatorDefinition,
    OperatorTable,
    definition_of,
)
from passwright._analysis.math_domains import Domains
from passwright._analysis.rounding import Rounding
from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp, CanonicalOps
from passwright._ir.const import Const
from passwright._ir.editor import Editor
from passwright._ir.traits import NO_TRAITS, Trait, known_traits
from passwright._run.journal import Journal
from passwright._run.legality import Legality, Support
from passwright._shapes.facts import Fact, is_static
from passwright._shapes.inference import Shapes
from passwright._shapes.input_sizes import InputSizes

_active: contextvars.ContextVar[Workspace] = contextvars.ContextVar("workspace")
_Analysis = TypeVar("_Analysis")

RewriteListener = Callable[[str, str | None, Sequence[ir.Node], Sequence[ir.Node]], None]
BodyInference = Callable[
    ["Workspace", OperatorDefinition, CanonicalOp, ir.Graph], Sequence[Fact] | None
]


class Workspace:
    """Each analysis is made when it is first asked for."""

    def __init__(
        self,
        model: ir.Model,
        operators: Iterable[Operator],
        journal: Journal,
        infer_body: BodyInference,
    ) -> None:
        self.model = model
        self.journal = journal
        self.operators = OperatorTable(operators)
        self.assumed: list[str] = []  # by the rewrite under way, and recorded only if it fires
        self.nonempty: frozenset[object] = frozenset()  # input sizes that are assumed so
        self.protected: Collection[ir.Node] = ()  # nodes that no rewrite may replace just now
        self.sealed: Collection[ir.Graph] = ()  # partitions that an earlier run has finished
        self.strict = False  # whether the model is known to be valid, so that no error is its fault
        self.supports: Sequence[Support] = ()
        self.enforces_legality = True
        self.portability = Support("")  # what the rewrites of `portable_passes` may not make worse
        self.portable_passes: Collection[str] = ()
        self.is_lowered = False  # from then on, no rewrite may write an intermediate operator
        self.judged: set[ir.Node] | None = None  # if it is kept, the nodes that rewrites have made
        self.listeners: Sequence[RewriteListener] = ()
        self.context: Any = None  # the latest, which the analyses that rules ask for are given
        self._earlier_edits = 0
        self._editor: Editor | None = None
        self._infer_body = infer_body
        self._sizes: tuple[object, InputSizes] | None = None
        self._consts: dict[ir.Value, Const] = {}
        self._body_facts: dict[Hashable, Sequence[Fact]] = {}
        self._pack_analyses: dict[object, tuple[int, Any]] = {}
        self.reset()

    def reset(self) -> None:
        """Forget what is cached, after edits that may have bypassed the editor."""
        self._earlier_edits, self._editor = self.edits, None
        self._forms: CanonicalOps | None = None
        self._pack_analyses.clear()
        self.reset_shapes()

    def reset_shapes(self) -> None:
        self._shapes: Shapes | None = None
        self._rounding: Rounding | None = None

    def forget_removed(self) -> None:
        """Drop what was learnt of the inputs, perhaps from nodes that have gone."""
        if self._sizes is not None and self._sizes[1].has_learnt():
            self._sizes = None
            self.reset_shapes()

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @staticmethod
    def active() -> Workspace:
        try:
            return _active.get()
        except LookupError:
            raise RuntimeError("this function works only while a pass is running") from None

    @property
    def editor(self) -> Editor:
        if self._editor is None:
            self._editor = Editor(self.model, self._consts, self._confirms)
        return self._editor

    @property
    def forms(self) -> CanonicalOps:
        if self._forms is None:
            self._forms = CanonicalOps(self.editor, self._defaults)
        return self._forms

    @property
    def shapes(self) -> Shapes:
        if self._shapes is None:
            self._shapes = Shapes(
                self.editor, self.forms, self._input_sizes(), self._infer, strict=self.strict
            )
            self._shapes.analyze()
        return self._shapes

    @property
    def shapes_so_far(self) -> Shapes | None:
        """The analysis if something has asked for it, so that edits do not have to."""
        return self._shapes

    @property
    def rounding(self) -> Rounding:
        if self._rounding is None:
            domains = Domains(self.editor, self.forms)
            self._rounding = Rounding(self.editor, self.shapes, domains, self.traits)
        return self._rounding

    @property
    def rounding_so_far(self) -> Rounding | None:
        return self._rounding

    @property
    def legality(self) -> Legality:
        return Legality(self.supports, self.editor, self.sealed)

    @property
    def edits(self) -> int:
        """A count that grows with each edit that is not made directly on the `ir.Model`."""
        return self._earlier_edits + (0 if self._editor is None else self._editor.edits)

    def pack_analysis(self, key: object, make: Callable[[], _Analysis]) -> _Analysis:
        """What `make` gives, kept until the next edit."""
        made_at, analysis = self._pack_analyses.get(key, (None, None))
        if made_at != self.edits:
            analysis = make()
            self._pack_analyses[key] = self.edits, analysis
        return typing.cast(_Analysis, analysis)

    def _input_sizes(self) -> InputSizes:
        # What was learnt of the inputs holds for as long as the model has the same interface.
        graph = self.model.graph
        interface = [(value.name, str(value.shape)) for value in (*graph.inputs, *graph.outputs)]
        if self._sizes is None or self._sizes[0] != (interface, self.nonempty):
            self._sizes = (interface, self.nonempty), InputSizes(self.nonempty)
        return self._sizes[1]

    def operator(self, node: ir.Node, opset: int) -> Operator | None:
        return self.operators.versions(node.domain, node.op_type).get(opset)

    def traits(self, node: ir.Node) -> Trait:
        """Those that a pack has declared for the operator, or else those of the standard table."""
        found = known_traits(walk.operator_name(node))
        if node.domain and (versions := self.operators.versions(node.domain, node.op_type)):
            version = self.model.opset_imports.get(node.domain, node.version or 0)
            found |= definition_of(versions[version]).traits if version in versions else NO_TRAITS
        return found

    def _confirms(self, value: ir.Value, shape: ir.Shape) -> bool:
        return self.shapes.confirms(value, shape)

    def _defaults(self, node: ir.Node, opset: int) -> dict[str, Any] | None:
        operator = self.operator(node, opset)
        return None if operator is None else definition_of(operator).defaults

    def _infer(self, form: CanonicalOp, graph: ir.Graph) -> Sequence[Fact] | None:
        operator = self.operator(form.node, form.opset)
        if operator is None:
            return None
        # Building a body is dear, and each new analysis asks again. Only symbols would go stale.
        given = [None if v is None else self.editor.const(v) or self.shapes[v] for v in form.inputs]
        question = form.node, operator, repr(form.given), *given
        if (known := self._body_facts.get(question)) is not None:
            return known
        found = self._infer_body(self, definition_of(operator), form, graph)
        if found is not None and all(map(is_static, found)):
            self._body_facts[question] = found
        return found
