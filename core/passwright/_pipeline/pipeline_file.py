"""A pipeline as TOML."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from passwright._passes.base import Pass
from passwright._passes.registrar import STAGES
from passwright._plugins.registry import Pack, PassRegistry
from passwright._support import attributes
from passwright._support.errors import UsageError, suggest

FORMAT = 1
MAX_LENGTH = 1 << 20


class Contents(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    stages: dict[str, list[str | dict[str, Any]]]
    packs: dict[str, str] = {}
    steps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    early_stop: bool = True


def render(
    stages: Mapping[str, Sequence[Pass]],
    packs: Sequence[Pack],
    registry: PassRegistry,
    steps: int | None,
    early_stop: bool,
) -> str:
    lines = [f"format = {FORMAT}"]
    lines += [] if steps is None else [f"steps = {steps}"]
    lines += [] if early_stop else ["early_stop = false"]
    lines += ["", "[packs]", *(f"{_key(p.name)} = {_value(p.version)}" for p in packs)]
    lines += ["", "[stages]"]
    for stage, passes in stages.items():
        entries = "".join(f"\n    {_entry(each, registry)}," for each in passes)
        lines.append(f"{stage} = [{entries}\n]" if passes else f"{stage} = []")
    return "\n".join(lines) + "\n"


def _entry(each: Pass, registry: PassRegistry) -> str:
    if each.name not in registry:
        raise UsageError(f"pass {each.name!r} is not registered, so a file cannot name it")
    settings: dict[str, Any] = {}
    for name, attribute in each._registrar.attributes.items():
        value = each.get_attr(name)
        if value is None and attribute.default is not None:
            settings.setdefault("_none", []).append(name)  # TOML has no null
        elif value is not None and (attribute.required or _differs(value, attribute.default)):
            try:
                settings[name] = msgspec.to_builtins(value, str_keys=True, enc_hook=os.fspath)
                _value(settings[name])
            except TypeError:
                raise UsageError(
                    f"pass {each.name!r}: attribute {name!r} holds a {type(value).__name__}, "
                    "which a pipeline file cannot"
                ) from None
    return _value({"pass": each.name, **settings} if settings else each.name)


def _differs(value: Any, default: Any) -> bool:
    return (value != default) is not False


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(k)} = {_value(v)}' for k, v in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if value is None:
        raise TypeError
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def parse(text: str) -> Contents:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a pipeline file is limited to {MAX_LENGTH} characters")
    try:
        table = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from None
    if table.setdefault("format", FORMAT) != FORMAT:
        raise UsageError(f"this Passwright reads pipeline format {FORMAT}, not {table['format']!r}")
    if isinstance(table.get("stages"), dict):
        _check_stages(table["stages"])
    try:
        return msgspec.convert(table, Contents)
    except msgspec.ValidationError as error:
        raise UsageError(f"not a pipeline: {error}") from None


def _check_stages(stages: Mapping[str, Any]) -> None:
    """msgspec's messages leave out the keys of a table."""
    for name, entries in stages.items():
        if name in Contents.__struct_fields__:
            raise UsageError(f"{name!r} is under [stages], and belongs at the top of the file")
        if name not in STAGES:
            raise UsageError(f"there is no stage {name!r}{suggest(name, STAGES)}")
        if not isinstance(entries, list):
            raise UsageError(f'stage {name!r} must be a list, as in {name} = ["NAME"]')


def passes_of(contents: Contents, registry: PassRegistry) -> dict[str, list[Pass]]:
    def make(entry: str | dict[str, Any]) -> Pass:
        settings: dict[str, Any] = {"pass": entry} if isinstance(entry, str) else dict(entry)
        name, unset = settings.pop("pass", None), settings.pop("_none", [])
        if not isinstance(name, str) or not isinstance(unset, list):
            raise UsageError(f'expected {{ pass = "NAME", attribute = value }}, got {entry}')
        registrar = registry[name]
        attrs: dict[str, Any] = {str(each): None for each in unset}
        for key, stored in settings.items():
            attribute = registrar._attribute(key.replace("-", "_"))
            attrs[attribute.name] = attributes.restore(attribute, registrar._owner, stored)
        return registrar._new(**attrs)

    return {stage: [make(entry) for entry in entries] for stage, entries in contents.stages.items()}


def version_warnings(contents: Contents, registry: PassRegistry) -> list[str]:
    installed = {pack.name: pack.version for pack in registry.packs if pack.status == "loaded"}
    return [
        f"the pipeline was written with pack {name} {version}, and "
        + (f"{installed[name]} is installed" if name in installed else "it is not loaded")
        for name, version in contents.packs.items()
        if installed.get(name) != version
    ]
