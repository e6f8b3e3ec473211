"""A pipeline as TOML."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from passwright._passes import registrar as declarations
from passwright._passes.base import Pass, info_of
from passwright._passes.registrar import STAGES
from passwright._pipeline.grouping import Group, grouped
from passwright._pipeline.plan import Plan
from passwright._pipeline.selection import completed
from passwright._plugins.catalog import Catalog
from passwright._support import attributes
from passwright._support.errors import UsageError, suggest
from passwright._targets.target import check_operator

FORMAT = 2
MAX_LENGTH = 1 << 20
_ARRAY, _NONE = "_array", "_none"  # TOML has neither


class _Contents(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    stages: dict[str, list[str | dict[str, Any]]]
    packs: dict[str, str] = {}
    steps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    early_stop: bool = True
    targets: list[str] = []
    avoid: list[str] = []
    skip: list[str] = []
    graph_attrs: dict[str, Any] = {}


def render(plan: Plan) -> str:
    import tomlkit  # only writing needs it

    def inline(data: Any) -> Any:
        if isinstance(data, dict):
            table = tomlkit.inline_table()
            table.update({key: inline(value) for key, value in data.items()})
            return table
        if isinstance(data, list | tuple):
            array = tomlkit.array()
            array.extend(map(inline, data))
            return array
        return data

    plan = completed(plan, plan.target(plan.backend(None)))
    stages = tomlkit.table()
    for stage, passes in plan.stages.items():
        stages[stage] = entries = tomlkit.array()
        for group in grouped(passes, separate=False):
            for each in group:
                note = _note(group) if each is group[0] else None
                entries.add_line(inline(_entry(each, plan.catalog)), comment=note)
        if passes:
            entries.add_line(indent="")
    graph_attrs = {k: _encoded(v, f"graph attribute {k!r}") for k, v in plan.graph_attrs.items()}
    optional = {
        "targets": [target.name for target in plan.targets],
        "avoid": list(plan.avoided),
        "skip": sorted(plan.skipped),
        "graph_attrs": {key: inline(value) for key, value in graph_attrs.items()},
    }
    document: dict[str, Any] = {"format": FORMAT}
    document |= {} if plan.steps is None else {"steps": plan.steps}
    document |= {} if plan.early_stop else {"early_stop": False}
    document |= {key: value for key, value in optional.items() if value}
    document |= {"packs": {pack.name: pack.version for pack in plan.packs()}, "stages": stages}
    return tomlkit.dumps(document)


def _note(group: Group) -> str | None:
    notes = [f"one sweep of {len(group)} passes"] if group[1:] else []
    notes += ["repeats, with simplify after it"] if info_of(group[0]).declared.repeats else []
    return "; ".join(notes) or None


def _entry(each: Pass, catalog: Catalog) -> str | dict[str, Any]:
    """The pass's name, with the attributes that are not at their defaults."""
    if not catalog.find(each.name):
        raise UsageError(f"pass {each.name!r} is not registered, so a file cannot name it")
    settings: dict[str, Any] = {}
    for name, attribute in info_of(each).declared.attributes.items():
        value = each.get_attr(name)
        if value is None and attribute.default is not None:
            settings.setdefault(_NONE, []).append(name)
        elif value is not None and not _is_default(value, attribute):
            settings[name] = _encoded(value, f"pass {each.name!r}: attribute {name!r}")
    return {"pass": each.name, **settings} if settings else each.name


def _is_default(value: Any, attribute: attributes.Attribute) -> bool:
    try:
        return not attribute.required and bool(value == attribute.default)
    except ValueError:  # arrays have no single truth
        return False


def _encoded(value: Any, owner: str) -> Any:
    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            return {_ARRAY: item.ravel().tolist(), "dtype": item.dtype.name, "shape": item.shape}
        return item.item() if isinstance(item, np.generic) else os.fspath(item)

    try:
        data = msgspec.to_builtins(value, str_keys=True, enc_hook=encode)
    except TypeError:
        data = None
    if _holds_none(data):
        raise UsageError(f"{owner} holds a {type(value).__name__}, which a pipeline file cannot")
    return data


def _holds_none(data: Any) -> bool:
    items = data.values() if isinstance(data, dict) else data
    return any(map(_holds_none, items)) if isinstance(data, dict | list | tuple) else data is None


def _decoded(data: Any) -> Any:
    if isinstance(data, list):
        return [_decoded(each) for each in data]
    if not isinstance(data, dict):
        return data
    if _ARRAY not in data:
        return {key: _decoded(value) for key, value in data.items()}
    try:
        return np.array(data[_ARRAY], data["dtype"]).reshape(data["shape"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"an array needs {_ARRAY}, dtype and shape that agree: {error}") from None


def parse(text: str, catalog: Catalog) -> Plan:
    contents = _contents(text)
    for name in contents.avoid:
        check_operator(name, "avoid")
    plan = Plan(
        catalog,
        steps=contents.steps,
        early_stop=contents.early_stop,
        named_packs=frozenset(contents.packs),
        targets=tuple(map(catalog.target_named, contents.targets)),
        avoided=tuple(contents.avoid),
        skipped=frozenset(contents.skip),
        warnings=tuple(_version_warnings(contents, catalog)),
    )
    for stage, entries in contents.stages.items():
        gone = [name for name in sorted(catalog.retired) if name in map(_name_of, entries)]
        plan.warnings += tuple(f"{name} is left out: {catalog.hints[name]}" for name in gone)
        plan.stages[stage] = [_pass_of(e, catalog) for e in entries if _name_of(e) not in gone]
    declared = {n: a for p in plan for n, a in info_of(p).declared.graph_attributes.items()}
    plan.graph_attrs = {
        name: attributes.restore(declared[name], "graph_attrs", value)
        if name in declared
        else value
        for name, value in _decoded(contents.graph_attrs).items()
    }
    return plan


def _contents(text: str) -> _Contents:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a pipeline file is limited to {MAX_LENGTH} characters")
    try:
        table = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from None
    if isinstance(table.setdefault("format", FORMAT), str):
        raise UsageError("the format must be a number, without quotes")
    if table["format"] not in range(1, FORMAT + 1):
        raise UsageError(
            f"this Passwright reads pipeline formats up to {FORMAT}, not {table['format']!r}"
        )
    if isinstance(table.get("stages"), dict):
        _check_stages(table["stages"])
    try:
        return msgspec.convert(table, _Contents)
    except msgspec.ValidationError as error:
        raise UsageError(f"not a pipeline: {error}") from None


def _check_stages(stages: Mapping[str, Any]) -> None:
    """msgspec's messages leave out the keys of a table."""
    for name, entries in stages.items():
        if name in _Contents.__struct_fields__:
            raise UsageError(f"{name!r} is under [stages], and belongs at the top of the file")
        if name not in STAGES:
            raise UsageError(f"there is no stage {name!r}{suggest(name, STAGES)}")
        if not isinstance(entries, list):
            raise UsageError(f'stage {name!r} must be a list, as in {name} = ["NAME"]')


def _name_of(entry: str | dict[str, Any]) -> Any:
    return entry if isinstance(entry, str) else entry.get("pass")


def _pass_of(entry: str | dict[str, Any], catalog: Catalog) -> Pass:
    settings: dict[str, Any] = {"pass": entry} if isinstance(entry, str) else dict(entry)
    name, unset = settings.pop("pass", None), settings.pop(_NONE, [])
    if not isinstance(name, str) or not isinstance(unset, list):
        raise UsageError(f'expected {{ pass = "NAME", attribute = value }}, got {entry}')
    info = catalog.info(name)
    attrs: dict[str, Any] = {str(each): None for each in unset}
    for key, stored in settings.items():
        attribute = declarations.attribute_of(info.declared, key.replace("-", "_"))
        label = declarations.label(info.declared)
        attrs[attribute.name] = attributes.restore(attribute, label, _decoded(stored))
    return info.new(attrs)


def _version_warnings(contents: _Contents, catalog: Catalog) -> list[str]:
    installed = {pack.name: pack.version for pack in catalog.packs if pack.status == "loaded"}
    return [
        f"the pipeline was written with pack {name} {version}, and "
        + (f"{installed[name]} is installed" if name in installed else "it is not loaded")
        for name, version in contents.packs.items()
        if installed.get(name) != version
    ]
