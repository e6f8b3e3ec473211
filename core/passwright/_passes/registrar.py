"""What is declared about a pass: its name, its place in a pipeline, and its attributes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Self

from passwright._support import attributes
from passwright._support.attributes import REQUIRED, Attribute
from passwright._support.errors import UsageError, suggest

STAGES = ("prepare", "simplify", "fuse", "lower", "finish")
KINDS = ("fuse", "nop", "separate", "immutable", "replace", "other")
IMPROVEMENTS = ("none", "compute", "memory", "both", "stability")
ALL_OTHERS = "*"  # in `after` or `before`


class PassRegistrar:
    """The declaration of a pass. `registry.add` returns one, and takes its keywords."""

    def __init__(
        self,
        name: str,
        reserved: frozenset[str],
        *,
        doc: str | None = None,
        stage: str = "lower",
        after: Iterable[str] = (),
        before: Iterable[str] = (),
        needs: Iterable[str] = (),
        brings: Iterable[str] = (),
        kind: str = "other",
        complete: bool = False,
        costly: bool = False,
        repeats: bool = False,
        improves: str = "none",
        changes_interface: bool = False,
        deprecated: str = "",
        graph_attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.doc = inspect.cleandoc(doc or "")
        self.pack: str | None = None
        self.stage = self._one_of("stage", stage, STAGES)
        self.kind = self._one_of("kind", kind, KINDS)
        self.improves = self._one_of("improves", improves, IMPROVEMENTS)
        self.complete, self.costly, self.repeats = complete, costly, repeats
        self.changes_interface = changes_interface
        if not isinstance(deprecated, str):
            raise UsageError(f'{label(self)}: write deprecated="what to use instead"')
        self.deprecated = deprecated
        self.after, self.before, self.needs = map(self._names, (after, before, needs))
        self.brings = self._names(brings)
        self.attributes: dict[str, Attribute] = {}
        self.graph_attributes: dict[str, Attribute] = {}
        self._reserved = reserved
        for attribute, annotation in (graph_attrs or {}).items():
            self.require_graph_attr(attribute, annotation)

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
        self.graph_attributes[name] = attributes.declare(label(self), name, type, doc=doc)
        return self

    def _declare(self, name: str, annotation: Any, default: Any, doc: str) -> Self:
        if not name.isidentifier() or name.startswith("_") or name in self._reserved:
            raise UsageError(
                f"{label(self)}: an attribute cannot be called {name!r}: it is reserved"
            )
        self.attributes[name] = attributes.declare(label(self), name, annotation, default, doc)
        return self

    def _one_of(self, option: str, value: str, allowed: tuple[str, ...]) -> str:
        if value not in allowed:
            hint = suggest(str(value), allowed) or f"; choose from {', '.join(allowed)}"
            raise UsageError(f"{label(self)}: {option} cannot be {value!r}{hint}")
        return value

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        found = (names,) if isinstance(names, str) else tuple(names)
        if not all(isinstance(name, str) for name in found):
            raise UsageError(f"{label(self)}: after, before, needs and brings take names of passes")
        return found

    def __repr__(self) -> str:
        return f"<registrar of {self.name!r}>"


OPTIONS = tuple(name for name in inspect.signature(PassRegistrar).parameters if name != "reserved")


def new_registrar(options: Mapping[str, Any], reserved: Iterable[str]) -> PassRegistrar:
    """`reserved` holds the names that no attribute may have."""
    if not isinstance(options.get("name"), str):
        raise UsageError("this pass needs a name: registry.add(..., name=NAME)")
    for option in options.keys() - set(OPTIONS):
        hint = suggest(option, OPTIONS) or f"; it takes {', '.join(OPTIONS)}"
        raise UsageError(f"the declaration of {options['name']!r} has no option {option!r}{hint}")
    return PassRegistrar(reserved=frozenset(reserved), **options)


def declare_attribute(registrar: PassRegistrar, name: str, annotation: Any, default: Any) -> None:
    """Declare a field or a parameter. Its type is its annotation, whatever its default."""
    registrar.require_attr(name, annotation)
    if default is not REQUIRED:
        registrar.attributes[name] = attributes.declare(label(registrar), name, annotation, default)


def label(registrar: PassRegistrar) -> str:
    """The pass, as messages name it."""
    return f"pass {registrar.name!r}"


def attribute_of(registrar: PassRegistrar, name: str) -> Attribute:
    return attributes.find(registrar.attributes, label(registrar), name)


def checked(registrar: PassRegistrar, attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: attributes.check(attribute_of(registrar, name), label(registrar), value)
        for name, value in attrs.items()
    }
