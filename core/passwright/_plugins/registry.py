"""Names for passes and targets."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from passwright._analysis.custom_ops import Operator
from passwright._passes.base import Pass
from passwright._passes.creators import registrar_for
from passwright._passes.instrument import Instrument
from passwright._passes.registrar import PassRegistrar
from passwright._support.errors import UsageError, suggest

_Thing = TypeVar("_Thing")
_NAME = re.compile(r"\w[\w.-]*")


@dataclasses.dataclass(frozen=True)
class Target:
    """A named choice of passes to add and to leave out, with `"pass.attribute"` settings."""

    name: str
    doc: str = ""
    add: Sequence[str] = ()
    skip: Sequence[str] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.doc, str) or isinstance(self.add, str) or isinstance(self.skip, str):
            raise UsageError(f"target {self.name!r}: give its passes as add=[...] and skip=[...]")


@dataclasses.dataclass
class Pack:
    """An installed pack. One that is broken or switched off says why, and contributes nothing."""

    name: str
    distribution: str = ""
    version: str = ""
    status: str = "loaded"
    reason: str = ""
    targets: Sequence[Target] = ()
    operators: Sequence[Operator] = ()
    instruments: Sequence[Instrument] = ()


class PassRegistry:
    """Maps names to creators of passes. Iterating gives the names; indexing, the records."""

    def __init__(self) -> None:
        self._registrars: dict[str, PassRegistrar] = {}
        self._targets: dict[str, tuple[Target, str | None]] = {}
        self._hints: dict[str, str] = {}
        self._packs: list[Pack] = []
        self._filling: Pack | None = None  # the pack whose hook is running
        self._prefix = ""
        self._lookup: Callable[[str], Pass] = self.get

    def add(self, creator: Any, /, **options: Any) -> PassRegistrar:
        """Register a pass class or instance, a function, a rule, or a list of passes or rules.

        The options are `name`, `doc`, `stage`, `after`, `before`, `needs`, `kind`, `complete`,
        `improves`, `changes_interface` and `graph_attrs`.
        """
        registrar = registrar_for(creator, lambda name: self._lookup(name), **options)
        if "name" not in options and "name" not in getattr(creator, "_options", ()):
            registrar.name = self._prefix + registrar.name
        if not _NAME.fullmatch(registrar.name):
            raise UsageError(f"{registrar.name!r} cannot be the name of a pass")
        source = creator if hasattr(creator, "__qualname__") else type(creator)
        registrar._origin = f"{source.__module__}.{source.__qualname__}"
        registrar.pack = self._filling.name if self._filling else None
        self._refuse_duplicate(registrar)
        self._registrars[registrar.name] = registrar
        return registrar

    @overload
    def register(self, creator: _Thing, /) -> _Thing: ...
    @overload
    def register(self, /, **options: Any) -> Callable[[_Thing], _Thing]: ...
    def register(self, creator: Any = None, /, **options: Any) -> Any:
        """`add` as a decorator, with or without options."""
        if creator is None:
            return lambda later: self.register(later, **options)
        self.add(creator, **options)
        return creator

    def add_target(self, target: Target) -> None:
        """What the hook `passwright_targets` does for a pack, for any registry."""
        if not isinstance(target, Target) or not _NAME.fullmatch(target.name):
            raise UsageError(f"{target!r} is not a Target with a plain name")
        if target.name in self._targets:
            owner = _owner(self._targets[target.name][1])
            raise UsageError(f"target {target.name!r} already belongs to {owner}")
        self._targets[target.name] = target, self._filling.name if self._filling else None

    def add_hint(self, name: str, message: str) -> None:
        """Say what to use instead, for a name that people may try but that is no pass."""
        self._hints[name] = message

    def get(self, name: str, /, **attrs: Any) -> Pass:
        """A fresh pass, with these attributes set."""
        return self[name]._new(**attrs)

    def __getitem__(self, name: str) -> PassRegistrar:
        if (found := self._find(name)) is None:
            raise UsageError(self._why_missing(name.strip()))
        return found

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._registrars))

    def __len__(self) -> int:
        return len(self._registrars)

    @property
    def packs(self) -> Sequence[Pack]:
        return sorted(self._packs, key=lambda pack: pack.name)

    def _find(self, name: str) -> PassRegistrar | None:
        return self._registrars.get(name) or self._registrars.get(name.strip().replace("-", "_"))

    def _refuse_duplicate(self, registrar: PassRegistrar) -> None:
        if first := self._registrars.get(registrar.name):
            raise UsageError(
                f"pass {registrar.name!r} is registered twice: "
                f"by {self._origin(first)} and by {self._origin(registrar)}"
            )

    def _origin(self, registrar: PassRegistrar) -> str:
        return f"{_owner(registrar.pack)} ({registrar._origin})"

    def _target(self, name: str) -> tuple[Target, str | None]:
        name = name.strip()
        if name not in self._targets:
            hint = self._absent_pack(name) or suggest(name, self._targets)
            known = f"; the targets are {', '.join(sorted(self._targets)) or 'none'}"
            raise UsageError(f"no installed pack has the target {name!r}{hint or known}")
        return self._targets[name]

    def _why_missing(self, name: str) -> str:
        if hint := self._hints.get(name.replace("-", "_")):
            return f"there is no pass {name!r}: {hint}"
        prefix, dot, _ = name.partition(".")
        hint = self._absent_pack(prefix) if dot else ""
        if dot and not hint and not any(each.startswith(f"{prefix}.") for each in self):
            hint = f"; no installed pack has the prefix {prefix!r}"
        longer = [each for each in self if each.endswith(f".{name}")]
        near = f"; did you mean {longer[0]!r}?" if longer else suggest(name, self)
        return f"there is no pass {name!r}{hint}{near}"

    def _absent_pack(self, name: str) -> str:
        pack = next((p for p in self._packs if p.name == name and p.status != "loaded"), None)
        return f"; the pack {name!r} is {pack.status}: {pack.reason}" if pack else ""


def _owner(pack: str | None) -> str:
    return "this program" if pack is None else f"pack {pack!r}"
