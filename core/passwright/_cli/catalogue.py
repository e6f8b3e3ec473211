"""Describing passes and packs, from their one declaration."""

from __future__ import annotations

from typing import Any

from passwright._passes.node_passes import RulePass
from passwright._passes.registrar import PassRegistrar
from passwright._plugins.registry import Pack, PassRegistry
from passwright._support.attributes import Attribute

_OPTIONS = ("pack", "stage", "kind", "improves", "complete", "after", "before", "needs")


def _attribute(attribute: Attribute, settings: dict[str, str]) -> dict[str, Any]:
    return {
        "name": attribute.name,
        "type": attribute.type_name,
        "required": attribute.required,
        "default": None if attribute.required else repr(attribute.default),
        "set_by": settings,
        "doc": attribute.doc,
    }


def pass_record(registry: PassRegistry, registrar: PassRegistrar) -> dict[str, Any]:
    targets = [target for _, (target, _) in sorted(registry._targets.items())]

    def settings(name: str) -> dict[str, str]:
        key = f"{registrar.name}.{name}"
        return {each.name: repr(each.settings[key]) for each in targets if key in each.settings}

    return {field: getattr(registrar, field) for field in ("name", *_OPTIONS, "doc")} | {
        "summary": " ".join(registrar.doc.partition("\n\n")[0].split()),
        "targets": [target.name for target in targets if registrar.name in target.add],
        "attributes": [_attribute(a, settings(a.name)) for a in registrar.attributes.values()],
        "graph_attributes": [_attribute(a, {}) for a in registrar.graph_attributes.values()],
    }


def presets(attribute: dict[str, Any]) -> str:
    return "".join(f" (target {t} sets {value})" for t, value in attribute["set_by"].items())


def pass_text(registry: PassRegistry, registrar: PassRegistrar) -> str:
    record = pass_record(registry, registrar)
    lines = [registrar.name, "", *([registrar.doc, ""] if registrar.doc else [])]
    record["complete"] = "yes" if registrar.complete else "no"
    for field in (*_OPTIONS, "targets"):
        if value := record[field]:
            lines.append(f"{field + ':':10}{value if isinstance(value, str) else ', '.join(value)}")
    for title in ("attributes", "graph_attributes"):
        lines += ["", f"{title.replace('_', ' ')}:"] if record[title] else []
        for each in record[title]:
            default = " (required)" if each["required"] else f" = {each['default']}"
            lines.append(f"  {each['name']}: {each['type']}{default}{presets(each)}")
            lines += [f"      {each['doc']}"] if each["doc"] else []
    made = registrar._new()
    if isinstance(made, RulePass):
        lines += ["", "rules:"]
        for rule in made._rules():
            lines += [f"  {rule.name}", *(f"      {line}" for line in rule.pattern.splitlines())]
    return "\n".join(lines)


def pack_record(registry: PassRegistry, pack: Pack) -> dict[str, Any]:
    loaded = pack.status == "loaded"
    return {
        "name": pack.name,
        "distribution": pack.distribution,
        "version": pack.version,
        "status": pack.status,
        "reason": pack.reason or None,
        "passes": [name for name in registry if loaded and registry[name].pack == pack.name],
        "targets": [target.name for target in pack.targets],
        "operators": [f"{operator.domain}::{operator.name}" for operator in pack.operators],
    }
