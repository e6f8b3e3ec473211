"""Finding packs, and letting each in whole or not at all."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import importlib_metadata
import pluggy

from passwright._analysis.custom_ops import Operator
from passwright._passes.instrument import Instrument
from passwright._plugins import hooks
from passwright._plugins.catalog import Catalog, Pack
from passwright._plugins.registry import PassRegistry, catalog_of
from passwright._rewrite.rules import Rule
from passwright._runtime.runtime import Runtime
from passwright._support.errors import UsageError, one_line, suggest
from passwright._targets.target import Target

DISABLE_VARIABLE = "PASSWRIGHT_DISABLE"


@functools.cache
def default_registry() -> PassRegistry:
    """The registry of every installed pack, loaded once. Programs may add to it."""
    registry = PassRegistry()
    catalog = catalog_of(registry)
    disabled = {name.strip() for name in os.environ.get(DISABLE_VARIABLE, "").split(",")}
    # Our own distribution goes first, so that no install can take a name from it.
    found = sorted(
        _discover(),
        key=lambda e: (e[0].distribution != hooks.PROJECT, e[0].name, e[0].distribution),
    )
    for pack, entry_point in found:
        if disabled & {pack.name, pack.distribution}:
            pack.status, pack.reason = "disabled", f"it is named in {DISABLE_VARIABLE}"
        elif entry_point is not None:
            try:
                _admit(catalog, pack, entry_point)
            except (Exception, SystemExit) as error:
                pack.status, pack.reason = "broken", one_line(error) + _place(error, entry_point)
        catalog.packs.append(pack)
    return registry


def _place(error: BaseException, entry_point: importlib_metadata.EntryPoint) -> str:
    """The last line of the pack's own code that was running."""
    package = entry_point.value.partition(":")[0].partition(".")[0]
    places = [
        f" (at {frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return places[-1] if places else ""


def _discover() -> Iterator[tuple[Pack, importlib_metadata.EntryPoint | None]]:
    """Each distribution is read by itself, since one with bad metadata would end a whole scan."""
    seen = set()
    for distribution in importlib_metadata.distributions():
        try:
            text = distribution.read_text("entry_points.txt") or ""
            if f"[{hooks.PROJECT}]" not in text:
                continue
            metadata = distribution.metadata  # parsed anew each time
            name, version = metadata["Name"], metadata["Version"]
        except Exception:
            continue
        if name in seen:  # shadowed by an earlier entry of the import path
            continue
        seen.add(name)
        try:
            entry_points = list(distribution.entry_points.select(group=hooks.PROJECT))
        except Exception as error:
            reason = f"its entry points are malformed: {one_line(error)}"
            yield Pack(name, name, version, "broken", reason), None
            continue
        for entry_point in entry_points:
            yield Pack(entry_point.name, name, version), entry_point


def _admit(catalog: Catalog, pack: Pack, entry_point: importlib_metadata.EntryPoint) -> None:
    for other in catalog.packs:
        if other.name == pack.name and other.status == "loaded":
            raise UsageError(
                f"both {other.distribution} and {pack.distribution} provide the pack {pack.name!r}"
            )
    manager = _validated(entry_point.load())
    registry = PassRegistry()
    staged = catalog_of(registry)
    staged.pack = pack.name
    if pack.distribution != hooks.PROJECT:
        staged.prefix = f"{pack.name.replace('-', '_')}."
    manager.hook.passwright_register_passes(registry=registry)
    for target in _collect(manager, "passwright_targets", Target):
        staged.add_target(target)
    for runtime in _collect(manager, "passwright_runtimes", Runtime):
        staged.add_runtime(runtime)
    targets = [entry.target for entry in staged.targets.values()]
    operators = _collect(manager, "passwright_operators", Operator)
    instruments = _collect(manager, "passwright_instruments", Instrument)
    decompositions = functools.cache(lambda: _collect(manager, "passwright_decompositions", Rule))
    if pack.distribution != hooks.PROJECT:  # our own are many, and most runs need none of them
        decompositions()
    _check_names(staged, operators)
    for each in (each for target in targets for each in target.runs or ()):
        if isinstance(each, Operator) and each not in operators:
            operators.append(each)
    for info in staged.passes.values():
        info.operators = operators
    catalog.merge(staged)
    pack.targets, pack.operators, pack.instruments = targets, operators, instruments
    pack.runtimes, pack.decompositions = list(staged.runtimes.values()), decompositions
    pack.read_folder = manager.hook.passwright_read_folder


def _validated(plugin: Any) -> pluggy.PluginManager:
    wanted = getattr(plugin, "PASSWRIGHT_API", hooks.API_VERSION)
    if wanted != hooks.API_VERSION:
        raise UsageError(
            f"it needs API version {wanted!r}, and this Passwright has {hooks.API_VERSION}"
        )
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    implemented = [caller.name for caller in manager.get_hookcallers(plugin) or ()]
    for name in implemented:
        if name not in hooks.NAMES:
            raise UsageError(f"there is no hook {name!r}{suggest(name, hooks.NAMES)}")
    for name in hooks.NAMES:
        if hasattr(plugin, name) and name not in implemented:
            raise UsageError(f"{name} lacks the @passwright.hookimpl decorator")
    if not implemented:
        raise UsageError("it implements no hook, such as passwright_register_passes")
    return manager


def _collect(manager: pluggy.PluginManager, hook: str, kind: type) -> list[Any]:
    results = getattr(manager.hook, hook)()
    found = [
        each for result in results for each in ([result] if isinstance(result, kind) else result)
    ]
    for each in found:
        if not isinstance(each, kind):
            raise UsageError(f"{hook} returned {each!r}, which is no {kind.__name__}")
    return found


def _check_names(staged: Catalog, operators: list[Operator]) -> None:
    """Within its own prefix, a pack can name only what it has."""

    def check_own(owner: str, names: Iterable[str]) -> None:
        for name in names:
            if staged.prefix and name.startswith(staged.prefix) and not staged.find(name):
                raise UsageError(f"{owner}: {staged.why_missing(name)}")

    for name, info in staged.passes.items():
        if not name.startswith(staged.prefix):
            raise UsageError(f"pass {name!r} must have the pack's prefix, {staged.prefix!r}")
        declared = info.declared
        check_own(f"pass {name!r}", (*declared.after, *declared.before, *declared.needs))
    for name, (target, _) in staged.targets.items():
        set_by_flags = [key.rpartition(".")[0] for key in target.flags.values()]
        check_own(f"target {name!r}", (*target.add, *target.skip, *set_by_flags))
    keys = [(operator.domain, operator.name, operator.version) for operator in operators]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise UsageError(f"operator {twice[0]}::{twice[1]} is declared twice at version {twice[2]}")
