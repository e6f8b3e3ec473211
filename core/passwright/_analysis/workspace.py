"""A model under edit, with the analyses that are kept current beside it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from passwright._analysis.journal import Journal
from passwright._ir.canonical_ops import CanonicalOp, CanonicalOps
from passwright._ir.const import Const
from passwright._ir.editor import Editor
from passwright._shapes.facts import Fact
from passwright._shapes.inference import Shapes
from passwright._shapes.input_sizes import InputSizes

if TYPE_CHECKING:
    from passwright._rewrite.custom_ops import Operator

_active: contextvars.ContextVar[Workspace] = contextvars.ContextVar("workspace")


class Refusal(Exception):
    """A rewrite does not apply, for this reason."""


class Workspace:
    def __init__(
        self, model: ir.Model, operators: Iterable[Operator] = (), journal: Journal | None = None
    ) -> None:
        self.model = model
        self.journal = journal or Journal()
        self.operators = {(each.domain, each.name): each for each in operators}
        self.assumed: list[str] = []  # by the rewrite under way, and recorded only if it fires
        self.nonempty: frozenset[object] = frozenset()  # input sizes that are assumed so
        self._sizes: tuple[object, InputSizes] | None = None
        self._consts: dict[ir.Value, Const] = {}
        self.reset()

    def reset(self) -> None:
        """Forget what is cached, after edits that may have bypassed the editor."""
        self._editor: Editor | None = None
        self._forms: CanonicalOps | None = None
        self.reset_shapes()

    def reset_shapes(self) -> None:
        self._shapes: Shapes | None = None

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
            self._editor = Editor(self.model, self._consts)
        return self._editor

    @property
    def forms(self) -> CanonicalOps:
        if self._forms is None:
            self._forms = CanonicalOps(self.editor, self._defaults)
        return self._forms

    @property
    def shapes(self) -> Shapes:
        if self._shapes is None:
            self._shapes = Shapes(self.editor, self.forms, self._input_sizes(), self._infer)
            self._shapes.analyze()
        return self._shapes

    @property
    def shapes_so_far(self) -> Shapes | None:
        """The analysis if something has asked for it, so that edits do not have to."""
        return self._shapes

    def _input_sizes(self) -> InputSizes:
        # What was learnt of the inputs holds for as long as the model has the same interface.
        graph = self.model.graph
        interface = [(value.name, str(value.shape)) for value in (*graph.inputs, *graph.outputs)]
        if self._sizes is None or self._sizes[0] != (interface, self.nonempty):
            self._sizes = (interface, self.nonempty), InputSizes(self.nonempty)
        return self._sizes[1]

    def operator(self, node: ir.Node, opset: int) -> Operator | None:
        found = self.operators.get((node.domain, node.op_type))
        return found if found is not None and found.version == opset else None

    def _defaults(self, node: ir.Node, opset: int) -> dict[str, Any] | None:
        operator = self.operator(node, opset)
        return None if operator is None else operator._defaults

    def _infer(self, form: CanonicalOp, graph: ir.Graph) -> Sequence[Fact] | None:
        operator = self.operator(form.node, form.opset)
        return None if operator is None else operator._facts(self, form, graph)
