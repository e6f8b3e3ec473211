"""Letting a pack into a catalog, whole or not at all."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from passwright._analysis.custom_ops import Operator
from passwright._passes.instrument import Instrument
from passwright._plugins import hooks
from passwright._plugins.catalog import Catalog, Pack
from passwright._rewrite.rules import Rule
from passwright._runtime.runtime import Runtime
from passwright._support.errors import UsageError, one_line, suggest
from passwright._targets.target import Target


def admit(
    catalog: Catalog, pack: Pack, plugin: Any, new_registry: Callable[[Catalog], Any]
) -> None:
    """Validate what the plugin's hooks give, and fill in `pack`. It raises for any fault."""
    for other in catalog.packs:
        if other.name == pack.name and other.status == "loaded":
            raise UsageError(
                f"both {other.distribution} and {pack.distribution} provide the pack {pack.name!r}"
            )
    manager = _validated(plugin)
    pack.needs = needs_of(plugin)
    for name in pack.needs:
        if not any(other.name == name and other.status == "loaded" for other in catalog.packs):
            why = catalog.why_pack_is_absent(name) or ", which is not installed"
            raise UsageError(f"it needs the pack {name!r}{why}")
    staged = Catalog()
    staged.pack = pack.name
    if pack.distribution != hooks.PROJECT:
        staged.prefix = f"{pack.name.replace('-', '_')}."
    manager.hook.passwright_register_passes(registry=new_registry(staged))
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


def needs_of(plugin: Any) -> tuple[str, ...]:
    needs = getattr(plugin, "PASSWRIGHT_NEEDS", ())
    if not isinstance(needs, list | tuple) or not all(isinstance(name, str) for name in needs):
        raise UsageError('PASSWRIGHT_NEEDS lists the names of packs, as in ["ort"]')
    return tuple(needs)


def reason_for(error: BaseException, package: str) -> str:
    """The error on one line, with the last line of the pack's own code that was running."""
    places = [
        f" (at {frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return one_line(error) + (places[-1] if places else "")


def _validated(plugin: Any) -> pluggy.PluginManager:
    wanted = getattr(plugin, "PASSWRIGHT_API", hooks.API_VERSION)
    if wanted != hooks.API_VERSION:
        raise UsageError(
            f"it needs API version {wanted!r}, and this Passwright has {hooks.API_VERSION}"
        )
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    callers = {caller.name: caller for caller in manager.get_hookcallers(plugin) or ()}
    for name in callers.keys() - set(hooks.NAMES):
        # An optional hook is one that only a later Passwright may know.
        if not all(each.optionalhook for each in callers[name].get_hookimpls()):
            raise UsageError(f"there is no hook {name!r}{suggest(name, hooks.NAMES)}")
    for name in hooks.NAMES:
        if hasattr(plugin, name) and name not in callers:
            raise UsageError(f"{name} lacks the @passwright.hookimpl decorator")
    if not callers:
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
        check_own(
            f"pass {name!r}", (*declared.after, *declared.before, *declared.needs, *declared.brings)
        )
    for name, (target, _) in staged.targets.items():
        set_by_flags = [key.rpartition(".")[0] for key in target.flags.values()]
        check_own(f"target {name!r}", (*target.add, *target.skip, *set_by_flags))
    keys = [(operator.domain, operator.name, operator.version) for operator in operators]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise UsageError(f"operator {twice[0]}::{twice[1]} is declared twice at version {twice[2]}")
