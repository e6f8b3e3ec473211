"""From the name of a pack, or its file, to what checking its rules finds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from passwright._check.outcomes import RuleOutcome, outcomes_of
from passwright._plugins.catalog import Pack
from passwright._plugins.file_packs import BrokenPack
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import PassRegistry, catalog_of
from passwright._support.errors import UsageError, suggest

PackSource = str | os.PathLike[str] | ModuleType


def check_rules(
    source: PackSource, *, only: str, seed: int, effort: float, settings: Mapping[str, Any]
) -> Iterator[RuleOutcome]:
    """A pack that is not valid gives one fault."""
    if not 0 < effort <= 1000:
        raise UsageError(f"the effort is a number above 0 and up to 1000, not {effort:g}")
    registry = default_registry().copy()
    try:
        pack = _pack_of(source, registry)
    except BrokenPack as error:
        yield RuleOutcome("the pack", "fault", str(error))
        return
    yield from outcomes_of(
        pack, catalog_of(registry), only=only, seed=seed, effort=effort, settings=settings
    )


def _pack_of(source: PackSource, registry: PassRegistry) -> Pack:
    if not isinstance(source, str) or source.endswith(".py"):
        path = None if isinstance(source, ModuleType) else os.path.abspath(source)
        loaded = (pack for pack in registry.packs if pack.file and str(pack.file) == path)
        return next(loaded, None) or registry.add_pack(source)
    named = [pack for pack in registry.packs if source in (pack.name, pack.distribution)]
    if not named:
        hint = suggest(source, (pack.name for pack in registry.packs))
        raise UsageError(f"no pack {source!r} is installed{hint or '; a file ends in .py'}")
    pack = min(named, key=lambda each: each.name != source)
    if pack.status != "loaded":
        kind = BrokenPack if pack.status == "broken" else UsageError
        raise kind(f"the pack {pack.name!r} is {pack.status}: {pack.reason}")
    return pack
