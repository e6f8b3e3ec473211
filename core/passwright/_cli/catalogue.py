"""Describing passes and packs, from their one declaration."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from passwright._passes.node_passes import RulePass, rules_of
from passwright._plugins.catalog import Catalog, Pack
from passwright._support.attributes import Attribute

_OPTIONS: tuple[str, ...] = (
    "pack",
    "stage",
    "kind",
    "improves",
    "complete",
    "after",
    "before",
    "needs",
)
_OPTIONS += ("brings", "deprecated")


def _attribute(attribute: Attribute, settings: dict[str, str]) -> dict[str, Any]:
    return {
        "name": attribute.name,
        "type": attribute.type_name,
        "required": attribute.required,
        "default": None if attribute.required else repr(attribute.default),
        "set_by": settings,
        "doc": attribute.doc,
    }


def pass_record(catalog: Catalog, pass_name: str) -> dict[str, Any]:
    registrar = catalog.info(pass_name).declared
    targets = [target for _, (target, _) in sorted(catalog.targets.items())]

    def settings(name: str) -> dict[str, str]:
        key = f"{registrar.name}.{name}"
        return {each.name: repr(each.settings[key]) for each in targets if key in each.settings}

    return {field: getattr(registrar, field) for field in ("name", *_OPTIONS, "doc")} | {
        "summary": " ".join(registrar.doc.partition("\n\n")[0].split()),
        "targets": [target.name for target in targets if registrar.name in target.add],
        "attributes": [_attribute(a, settings(a.name)) for a in registrar.attributes.values()],
        "graph_attributes": [_attribute(a, {}) for a in registrar.graph_attributes.values()],
    }


def mentions(
    catalog: Catalog, record: dict[str, Any], words: Sequence[str], operator: str | None
) -> bool:
    """Whether a pass's name, text or rules hold all the words, and it works on the operator."""
    if not (words or operator):
        return True
    made = catalog.new_pass(record["name"])
    rules = list(rules_of(made)) if isinstance(made, RulePass) else []
    if record["name"] == "legalize":
        rules = [rule for pack in catalog.packs for rule in pack.decompositions()]
    texts = [record["name"], record["doc"], *(f"{rule.name} {rule.__doc__}" for rule in rules)]
    if not all(word.lower() in " ".join(texts).lower() for word in words):
        return False
    name = re.escape((operator or "").replace("::", "."))
    named = " ".join([*texts[1:], *(rule.pattern for rule in rules)])
    return not operator or bool(
        re.search(rf"(?<![A-Za-z]){name}s?(?![A-Za-z])", named, _case_of(operator))
    )


def _case_of(operator: str) -> re.RegexFlag:
    """`Add` must not find the word "add", but `conv` should find `Conv`."""
    return re.IGNORECASE if operator.islower() else re.NOFLAG


def presets(attribute: dict[str, Any]) -> str:
    return "".join(f" (target {t} sets {value})" for t, value in attribute["set_by"].items())


def pass_text(catalog: Catalog, pass_name: str) -> str:
    record, registrar = pass_record(catalog, pass_name), catalog.info(pass_name).declared
    lines = [registrar.name, "", *([registrar.doc, ""] if registrar.doc else [])]
    record["complete"] = "yes" if registrar.complete else "no"
    for field in (*_OPTIONS, "targets"):
        if value := record[field]:
            lines.append(f"{field + ':':9} {value if isinstance(value, str) else ', '.join(value)}")
    for title in ("attributes", "graph_attributes"):
        lines += ["", f"{title.replace('_', ' ')}:"] if record[title] else []
        for each in record[title]:
            default = " (required)" if each["required"] else f" = {each['default']}"
            lines.append(f"  {each['name']}: {each['type']}{default}{presets(each)}")
            lines += [f"      {each['doc']}"] if each["doc"] else []
    made = catalog.new_pass(pass_name)
    if isinstance(made, RulePass):
        lines += ["", "rules:"]
        for rule in rules_of(made):
            summary = (rule.__doc__ or "").partition("\n")[0]
            lines.append(f"  {rule.name}: {summary}" if summary else f"  {rule.name}")
            lines += [f"      {line}" for line in rule.pattern.splitlines()]
    return "\n".join(lines)


def pack_record(catalog: Catalog, pack: Pack) -> dict[str, Any]:
    loaded = pack.status == "loaded"
    return {
        "name": pack.name,
        "distribution": pack.distribution,
        "version": pack.version,
        "status": pack.status,
        "reason": pack.reason or None,
        "passes": sorted(
            n for n, info in catalog.passes.items() if loaded and info.declared.pack == pack.name
        ),
        "needs": list(pack.needs),
        "targets": [target.name for target in pack.targets],
        "operators": [f"{operator.domain}::{operator.name}" for operator in pack.operators],
        "runtimes": [runtime.name for runtime in pack.runtimes],
    }
