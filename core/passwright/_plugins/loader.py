"""Finding the installed packs through their entry points."""

from __future__ import annotations

import functools
import importlib.metadata
import os
from collections.abc import Iterable, Iterator

from passwright._plugins import hooks
from passwright._plugins.admission import admit, needs_of, reason_for
from passwright._plugins.catalog import Catalog, Pack
from passwright._plugins.registry import PassRegistry, catalog_of, registry_of
from passwright._rewrite.rules import parsed_on_first_use
from passwright._support.errors import one_line

Found = tuple[Pack, importlib.metadata.EntryPoint | None]

DISABLE_VARIABLE = "PASSWRIGHT_DISABLE"


@functools.cache
def default_registry() -> PassRegistry:
    """The registry of every installed pack, loaded once. Programs may add to it."""
    # Our own distribution goes first, so that no install can take a name from it.
    registry = standard_registry().copy()
    others = (each for each in _installed() if each[0].distribution != hooks.PROJECT)
    _load_all(registry, others)
    return registry


@functools.cache
def standard_registry() -> PassRegistry:
    """All that a run needs if it names no pack, target or pass."""
    registry = PassRegistry()
    with parsed_on_first_use():
        _load_all(registry, (e for e in _installed() if e[0].distribution == hooks.PROJECT))
    return registry


def has_loaded_other_packs() -> bool:
    return default_registry.cache_info().currsize > 0


def _load_all(registry: PassRegistry, found: Iterable[Found]) -> None:
    pending = sorted(found, key=lambda each: (each[0].name, each[0].distribution))
    while pending:
        _load(catalog_of(registry), pending.pop(0), pending)


def _load(catalog: Catalog, found: Found, pending: list[Found]) -> None:
    """The packs that this one needs are taken out of `pending`, and go before it."""
    pack, entry_point = found
    disabled = {name.strip() for name in os.environ.get(DISABLE_VARIABLE, "").split(",")}
    if disabled & {pack.name, pack.distribution}:
        pack.status, pack.reason = "disabled", f"it is named in {DISABLE_VARIABLE}"
    elif entry_point is not None:
        try:
            needs = needs_of(plugin := entry_point.load())
            while needed := next((each for each in pending if each[0].name in needs), None):
                pending.remove(needed)
                _load(catalog, needed, pending)
            admit(catalog, pack, plugin, registry_of)
        except (Exception, SystemExit) as error:
            package = entry_point.value.partition(":")[0].partition(".")[0]
            pack.status, pack.reason = "broken", reason_for(error, package)
    catalog.packs.append(pack)


@functools.cache
def _installed() -> list[Found]:
    return list(_discover())


def _discover() -> Iterator[Found]:
    """Each distribution is read by itself, since one with bad metadata would end a whole scan."""
    seen = set()
    for distribution in importlib.metadata.distributions():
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
