"""From a user's choice of targets, passes and settings to a plan."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from passwright._passes import registrar as declarations
from passwright._passes.base import Pass, PassInfo, attribute_values, info_of
from passwright._pipeline.ordering import goes_before, in_order, precedes
from passwright._pipeline.plan import Plan
from passwright._plugins.catalog import Catalog
from passwright._support import attributes
from passwright._support.errors import UsageError
from passwright._targets.combination import CombinedTarget
from passwright._targets.inheritance import refuse_conflicts
from passwright._targets.target import Target

Settings = dict[str, dict[str, Any]]  # by pass, and then by attribute


class Text(str):
    """A setting as it was typed, to be read as whatever type its attribute has."""


@dataclasses.dataclass
class Choices:
    base: str | None = None  # the target that gives the default passes
    targets: Sequence[str] = ()
    add: Sequence[str] = ()
    skip: Sequence[str] = ()
    implied: Sequence[str] = ()  # passes that the other choices call for, unless they are skipped
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def choose(start: Plan, choices: Choices) -> Plan:
    """A new plan, which is `start` with these choices."""
    catalog = start.catalog
    base = [catalog.target_named(choices.base)] if choices.base else []
    chosen = _in_fixed_order(catalog, choices.targets)
    combined = CombinedTarget(chosen, catalog.target_named)
    added = [catalog.info(name).name for name in choices.add]
    refused = {catalog.info(name).name for name in choices.skip}
    if both := next((name for name in added if name in refused), None):
        raise UsageError(f"pass {both!r} is both asked for and skipped")
    own_settings = settings_by_pass(catalog, choices.settings)
    set_by_user = [f"{name}.{key}" for name, attrs in own_settings.items() for key in attrs]
    refuse_conflicts(
        combined.members, catalog.target_named, decided={*added, *refused, *set_by_user}
    )
    targets = [*base, *combined.members]
    # A target may leave out a pass of a pack that is not installed, and the user overrules it.
    skipped = refused | {name for target in targets for name in target.skip} - set(added)
    added += [name for pack in catalog.packs if base for name in pack.default_passes]
    by_targets = [name for target in (*combined.members, *base) for name in target.add]
    wanted = dict.fromkeys(catalog.info(n).name for n in (*added, *by_targets, *choices.implied))

    plan = _without(start, skipped)
    names = {*combined.names, *(target.name for target in base)}
    plan.named_packs |= {pack for name in names if (pack := catalog.target(name).pack)}
    plan.skipped = (plan.skipped - set(wanted)) | skipped
    plan.targets = _in_fixed_order(catalog, [each.name for each in (*plan.targets, *chosen)])
    new = [catalog.info(name) for name in wanted if name not in skipped and not plan.find(name)]
    new += _brought(plan, new)
    _fill(plan, new, list(wanted), _settings(plan, new, targets, own_settings))
    for each in plan:
        attribute_values(each)
    return plan


def completed(plan: Plan, target: CombinedTarget) -> Plan:
    """The plan as it runs: without the passes that others skip, and with those that they bring."""
    skipped = {name for each in plan for name in each.passes_to_skip(target)}
    plan = _without(plan, skipped)
    if new := _brought(plan, (), but=skipped):
        _fill(plan, new, (), collections.defaultdict(dict))
    return plan


def _in_fixed_order(catalog: Catalog, names: Iterable[str]) -> tuple[Target, ...]:
    """Plain lists of passes keep the user's order, and targets for a place follow by name.

    A vendor's passes get the first choice, before those of the standard pack.
    """
    entries = {entry.target.name: entry for entry in map(catalog.target, names)}

    def rank(name: str) -> tuple[bool, str]:
        target, pack = entries[name]
        passes = target.add, target.skip, target.settings
        is_plain = target == Target(name, target.doc, *passes, flags=target.flags)
        return pack == catalog.standard_pack, "" if is_plain else name

    order = sorted(entries, key=rank)
    return tuple(entries[name].target for name in order)


def _without(plan: Plan, names: Collection[str]) -> Plan:
    return plan.with_stages(
        {stage: [p for p in ps if p.name not in names] for stage, ps in plan.stages.items()}
    )


def _brought(plan: Plan, new: Sequence[PassInfo], but: Collection[str] = ()) -> list[PassInfo]:
    """The passes that those of the plan and `new` ones bring along, and that are still missing."""
    infos = [*map(info_of, plan), *new]
    known, count = {*(info.name for info in infos), *plan.skipped, *but}, len(infos)
    for info in infos:  # which grows, since a pass that is brought may bring others
        for name in info.declared.brings:
            if name not in known:
                known.add(name)
                infos.append(plan.catalog.info(name))
    return infos[count:]


def _settings(
    plan: Plan, new: Sequence[PassInfo], targets: Sequence[Target], own: Settings
) -> Settings:
    """Those of the targets, and over them the user's own."""
    presets = {
        key: value
        for target in targets
        for key, value in target.settings.items()
        if not plan.catalog.is_of_absent_pack(key.rpartition(".")[0])
    }
    settings = settings_by_pass(plan.catalog, presets)
    for name, attrs in own.items():
        if not plan.find(name) and not any(info.name == name for info in new):
            raise UsageError(f"pass {name!r} has a setting, but is not in the pipeline; add it")
        settings[name] |= attrs
    return settings


def settings_by_pass(catalog: Catalog, settings: Mapping[str, Any]) -> Settings:
    found: Settings = collections.defaultdict(dict)
    for key, value in settings.items():
        name, dot, field = key.strip().rpartition(".")
        if not dot or (catalog.find(key) and not catalog.find(name)):
            raise UsageError(f"a setting is named pass.attribute, not {key!r}")
        declared = catalog.info(name).declared
        attribute = declarations.attribute_of(declared, field.replace("-", "_"))
        if isinstance(value, Text):
            value = attributes.parse(attribute, declarations.label(declared), str(value))
        found[declared.name][attribute.name] = value
    return found


def _fill(plan: Plan, new: Sequence[PassInfo], named: Sequence[str], settings: Settings) -> None:
    """Apply the settings to the passes that are there, and put the new ones in their places."""
    present = {each.name: info_of(each) for each in plan}
    for passes in plan.stages.values():
        passes[:] = [_with_settings(each, settings[each.name]) for each in passes]
    for info in in_order([*present.values(), *new], named):
        if info.name not in present:
            stage = plan.stages[info.declared.stage]
            others = [info_of(each).declared for each in stage] if present else []
            earlier = [i for i, other in enumerate(others) if precedes(other, info.declared)]
            start = max(earlier, default=-1) + 1
            later = [i for i, other in enumerate(others) if goes_before(info.declared, other)]
            place = max(min(later, default=len(stage)), start)
            stage.insert(place, info.new(settings[info.name]))


def _with_settings(each: Pass, attrs: Mapping[str, Any]) -> Pass:
    """The pass, or a copy of it with other attributes."""
    if not attrs:
        return each
    info = info_of(each)
    own = {name: each.get_attr(name) for name in info.declared.attributes if each.has_attr(name)}
    return info.new(own | dict(attrs))
