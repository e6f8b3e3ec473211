"""Finding packs, and letting each in whole or not at all."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Iterator
from typing import Any

import importlib_metadata
import pluggy

from passwright._analysis.custom_ops import Operator
from passwright._passes.instrument import Instrument
from passwright._plugins import hooks
from passwright._plugins.registry import Pack, PassRegistry, Target
from passwright._support.errors import UsageError, one_line, suggest

DISABLE_VARIABLE = "PASSWRIGHT_DISABLE"
_HOOKS = [name for name in vars(hooks) if name.startswith(f"{hooks.PROJECT}_")]


@functools.cache
def default_registry() -> PassRegistry:
    """The registry of every installed pack, loaded once. Programs may add to it."""
    registry = PassRegistry()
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
                _admit(registry, pack, entry_point)
            except (Exception, SystemExit) as error:
                pack.status, pack.reason = "broken", one_line(error) + _place(error, entry_point)
        registry._packs.append(pack)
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


def _admit(registry: PassRegistry, pack: Pack, entry_point: importlib_metadata.EntryPoint) -> None:
    for other in registry._packs:
        if other.name == pack.name and other.status == "loaded":
            raise UsageError(
                f"both {other.distribution} and {pack.distribution} provide the pack {pack.name!r}"
            )
    manager = _validated(entry_point.load())
    staged = PassRegistry()
    staged._filling, staged._lookup = pack, registry.get
    if pack.distribution != hooks.PROJECT:
        staged._prefix = f"{pack.name.replace('-', '_')}."
    manager.hook.passwright_register_passes(registry=staged)
    for target in _collect(manager, "passwright_targets", Target):
        staged.add_target(target)
    operators = _collect(manager, "passwright_operators", Operator)
    instruments = _collect(manager, "passwright_instruments", Instrument)
    _check_fit(registry, staged, operators)
    pack.targets = [target for target, _ in staged._targets.values()]
    pack.operators, pack.instruments = operators, instruments
    for registrar in staged._registrars.values():
        registrar._operators = tuple(operators)
    registry._registrars |= staged._registrars
    registry._targets |= staged._targets
    registry._hints = staged._hints | registry._hints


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
        if name not in _HOOKS:
            raise UsageError(f"there is no hook {name!r}{suggest(name, _HOOKS)}")
    for name in _HOOKS:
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


def _check_fit(registry: PassRegistry, staged: PassRegistry, operators: list[Operator]) -> None:
    for name, registrar in staged._registrars.items():
        registry._refuse_duplicate(registrar)
        if not name.startswith(staged._prefix):
            raise UsageError(f"pass {name!r} must have the pack's prefix, {staged._prefix!r}")
        for other in (*registrar.after, *registrar.before, *registrar.needs):
            if staged._prefix and other.startswith(staged._prefix) and other not in staged:
                raise UsageError(f"pass {name!r}: {staged._why_missing(other)}")
    for target, _ in staged._targets.values():
        if target.name in registry._targets:
            owner = registry._targets[target.name][1]
            raise UsageError(f"target {target.name!r} already belongs to pack {owner!r}")
        for name in (*target.add, *target.skip):
            if name.startswith(staged._prefix) and name not in staged:
                raise UsageError(f"target {target.name!r}: {staged._why_missing(name)}")
    names = [(operator.domain, operator.name) for operator in operators]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"operator {'::'.join(twice)} is declared twice")
