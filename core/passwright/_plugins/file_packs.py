"""A pack that is one file, or a module that no entry point names."""

from __future__ import annotations

import copyreg
import re
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from passwright._analysis.custom_ops import Operator
from passwright._passes.base import Pass
from passwright._plugins import hooks
from passwright._plugins.admission import admit, reason_for
from passwright._plugins.catalog import Catalog, Pack
from passwright._rewrite.rules import Rule, compiled
from passwright._runtime.runtime import Runtime
from passwright._support import source_files
from passwright._support.errors import UsageError
from passwright._targets.target import Target


class BrokenPack(UsageError):
    """The file is there, but it is no valid pack."""


def add_pack(
    catalog: Catalog,
    source: types.ModuleType | Path,
    name: str | None,
    new_registry: Callable[[Catalog], Any],
) -> Pack:
    is_file = isinstance(source, Path)
    label = str(source) if isinstance(source, Path) else source.__name__
    stem = source.stem if isinstance(source, Path) else label.rpartition(".")[2]
    name = name or re.sub(r"\W+", "_", stem.removeprefix("passwright_"))
    if isinstance(source, Path) and not (source.is_file() and source.suffix == ".py"):
        cause = "a pack in one file ends in .py" if source.exists() else "no such file"
        raise UsageError(f"{label}: {cause}")
    if any(other.name == name for other in catalog.packs):
        raise UsageError(f"{label}: there is already a pack {name!r}; give this one another name")
    pack = Pack(
        name, label, is_on=True, file=source.absolute() if isinstance(source, Path) else None
    )
    package = f"passwright_{name}" if is_file else label.partition(".")[0]
    try:
        module = source_files.module_from(pack.file, package) if pack.file else source
        has_hooks = any(hasattr(each, f"{hooks.PROJECT}_impl") for each in _functions_of(module))
        has_hooks = has_hooks or any(hasattr(module, hook) for hook in hooks.NAMES)
        admit(catalog, pack, module if has_hooks else _ImpliedHooks(module, pack), new_registry)
    except (Exception, SystemExit) as error:
        raise BrokenPack(f"{label}: {reason_for(error, package)}") from error
    for runtime in pack.runtimes:
        if is_file and type(runtime).__module__ == package:
            copyreg.pickle(type(runtime), source_files.reduced)
    catalog.packs.append(pack)
    return pack


def _functions_of(module: Any) -> list[Any]:
    return [each for each in vars(module).values() if isinstance(each, types.FunctionType)]


class _ImpliedHooks:
    """For a module with no hooks: all that it defines under a public name counts."""

    def __init__(self, module: Any, pack: Pack) -> None:
        public = (value for name, value in vars(module).items() if not name.startswith("_"))
        self._members, self._pack = list({id(each): each for each in public}.values()), pack
        classes = [each for each in self._of_type(type) if each.__module__ == module.__name__]
        # A class that others derive from is only their base.
        classes = [c for c in classes if not any(c in other.__mro__[1:] for other in classes)]
        self._runtimes = [each for each in classes if issubclass(each, Runtime)]
        self._passes = [
            each
            for each in self._members
            if (isinstance(each, Rule) and compiled(each).function.__module__ == module.__name__)
            or (isinstance(each, type) and each in classes and issubclass(each, Pass))
        ]
        if not (self._passes or self._runtimes or self._of_type(Target | Operator | Runtime)):
            raise UsageError("it defines no rule, pass, target, operator, runtime or hook")
        self.PASSWRIGHT_API = getattr(module, "PASSWRIGHT_API", hooks.API_VERSION)
        self.PASSWRIGHT_NEEDS = getattr(module, "PASSWRIGHT_NEEDS", ())

    def _of_type(self, kind: Any) -> list[Any]:
        return [each for each in self._members if isinstance(each, kind)]

    @hooks.hookimpl
    def passwright_register_passes(self, registry: Any) -> None:
        self._pack.default_passes = [registry.add(each).name for each in self._passes]

    @hooks.hookimpl
    def passwright_targets(self) -> list[Target]:
        return self._of_type(Target)

    @hooks.hookimpl
    def passwright_operators(self) -> list[Operator]:
        return self._of_type(Operator)

    @hooks.hookimpl
    def passwright_runtimes(self) -> list[Runtime]:
        return self._of_type(Runtime) or [each() for each in self._runtimes]
