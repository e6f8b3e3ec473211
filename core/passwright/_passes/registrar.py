"""The one record of a pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from passwright._support import attributes
from passwright._support.attributes import REQUIRED, Attribute
from passwright._support.errors import UsageError, suggest

if TYPE_CHECKING:
    from passwright._analysis.custom_ops import Operator
    from passwright._passes.base import Pass

STAGES = ("prepare", "simplify", "fuse", "lower", "finish")
KINDS = ("fuse", "nop", "separate", "immutable", "replace", "other")
IMPROVEMENTS = ("none", "compute", "memory", "both", "stability")
ALL_OTHERS = "*"  # in `after` or `before`


class PassRegistrar:
    """How to create a pass, what it takes, and where it belongs. `registry.add` returns one."""

    def __init__(
        self,
        name: str,
        create: Callable[[PassRegistrar, Mapping[str, Any]], Pass],
        *,
        doc: str | None = None,
        stage: str = "lower",
        after: Iterable[str] = (),
        before: Iterable[str] = (),
        needs: Iterable[str] = (),
        kind: str = "other",
        complete: bool = False,
        improves: str = "none",
        changes_interface: bool = False,
        graph_attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.doc = inspect.cleandoc(doc or "")
        self.pack: str | None = None
        self.stage = self._one_of("stage", stage, STAGES)
        self.kind = self._one_of("kind", kind, KINDS)
        self.improves = self._one_of("improves", improves, IMPROVEMENTS)
        self.complete = complete
        self.changes_interface = changes_interface
        self.after, self.before, self.needs = map(self._names, (after, before, needs))
        self.attributes: dict[str, Attribute] = {}
        self.graph_attributes: dict[str, Attribute] = {}
        self._create = create
        self._origin = name  # what was registered, for messages
        self._reserved: frozenset[str] = frozenset()
        self._operators: tuple[Operator, ...] = ()
        for each, kind_ in (graph_attrs or {}).items():
            self.require_graph_attr(each, kind_)

    @property
    def _owner(self) -> str:
        return f"pass {self.name!r}"

    def _one_of(self, option: str, value: str, allowed: tuple[str, ...]) -> str:
        if value not in allowed:
            hint = suggest(str(value), allowed) or f"; choose from {', '.join(allowed)}"
            raise UsageError(f"{self._owner}: {option} cannot be {value!r}{hint}")
        return value

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        found = (names,) if isinstance(names, str) else tuple(names)
        if not all(isinstance(name, str) for name in found):
            raise UsageError(f"{self._owner}: after, before and needs take names of passes")
        return found

    def require_attr(self, name: str, type: Any = Any, doc: str = "") -> Self:
        """Declare an attribute that must be set before the pass runs."""
        return self._declare(name, type, REQUIRED, doc)

    def default_attr(self, name: str, default: Any, type: Any = None, doc: str = "") -> Self:
        """Declare an attribute with a default. Its type is the default's, unless given."""
        if type is None and name in self.attributes:
            type, doc = self.attributes[name].type, doc or self.attributes[name].doc
        if type is None or type is Any:
            type = Any if default is None else default.__class__
        return self._declare(name, type, default, doc)

    def require_graph_attr(self, name: str, type: Any = Any, doc: str = "") -> Self:
        """Declare a fact that a caller or an earlier pass must have attached to the model."""
        self.graph_attributes[name] = attributes.declare(self._owner, name, type, doc=doc)
        return self

    def _declare(self, name: str, annotation: Any, default: Any, doc: str) -> Self:
        if not name.isidentifier() or name.startswith("_") or name in self._reserved:
            raise UsageError(
                f"{self._owner}: an attribute cannot be called {name!r}: it is reserved"
            )
        self.attributes[name] = attributes.declare(self._owner, name, annotation, default, doc)
        return self

    def _attribute(self, name: str) -> Attribute:
        return attributes.find(self.attributes, self._owner, name)

    def _new(self, /, **attrs: Any) -> Pass:
        """A fresh pass, with its own copy of the defaults."""
        checked = {
            n: attributes.check(self._attribute(n), self._owner, value)
            for n, value in attrs.items()
        }
        return self._create(self, checked)

    def __repr__(self) -> str:
        return f"<registrar of {self.name!r}>"
