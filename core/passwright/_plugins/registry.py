"""The registry, as programs and packs see it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

from passwright._passes.base import Pass, class_options
from passwright._passes.creators import info_for
from passwright._passes.registrar import PassRegistrar
from passwright._plugins import file_packs
from passwright._plugins.catalog import Catalog, Pack
from passwright._targets.target import Target

_Thing = TypeVar("_Thing")


class PassRegistry:
    """Maps names to creators of passes. Iterating gives the names; indexing, the records."""

    def __init__(self) -> None:
        self._catalog = Catalog()

    def add(self, creator: Any, /, **options: Any) -> PassRegistrar:
        """Register a pass class or instance, a function, a rule, or a list of passes or rules.

        The options are `name`, `doc`, `stage`, `after`, `before`, `needs`, `brings`, `kind`,
        `complete`, `costly`, `repeats`, `improves`, `changes_interface`, `deprecated` and
        `graph_attrs`.
        """
        info = info_for(creator, self._catalog.new_pass, options)
        cls = creator if isinstance(creator, type) else type(creator)
        if "name" not in options and "name" not in class_options(cls):
            info.declared.name = self._catalog.prefix + info.name
        source = creator if hasattr(creator, "__qualname__") else cls
        info.origin = f"{source.__module__}.{source.__qualname__}"
        self._catalog.add_pass(info)
        return info.declared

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
        self._catalog.add_target(target)

    def add_pack(
        self, source: ModuleType | str | os.PathLike[str], name: str | None = None
    ) -> Pack:
        """Add a module or a Python file as a pack, and turn it on, as `--load` does.

        If it has no hooks, its rules and passes join the default pipeline.
        """
        given = source if isinstance(source, ModuleType) else Path(source)
        return file_packs.add_pack(self._catalog, given, name, registry_of)

    def copy(self) -> PassRegistry:
        """A registry with the same contents, to which you can add without changing this one."""
        return registry_of(self._catalog.copy())

    def add_hint(self, name: str, message: str) -> None:
        """Say what to do, for a name that people may try but that is no pass or target."""
        self._catalog.hints[name] = message

    def retire(self, name: str, message: str) -> None:
        """For a pass that is gone. A pipeline file that names it runs without it, and says why."""
        self.add_hint(name, message)
        self._catalog.retired.add(name)

    def get(self, name: str, /, **attrs: Any) -> Pass:
        """A fresh pass, with these attributes set."""
        return self._catalog.info(name).new(attrs)

    def __getitem__(self, name: str) -> PassRegistrar:
        return self._catalog.info(name).declared

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._catalog.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._catalog.passes))

    def __len__(self) -> int:
        return len(self._catalog.passes)

    @property
    def packs(self) -> Sequence[Pack]:
        return sorted(self._catalog.packs, key=lambda pack: pack.name)


def catalog_of(registry: PassRegistry) -> Catalog:
    return registry._catalog  # noqa: SLF001


def registry_of(catalog: Catalog) -> PassRegistry:
    registry = PassRegistry()
    registry._catalog = catalog  # noqa: SLF001
    return registry
