"""Describing passes and packs, from their one declaration."""

from __future__ import annotations

from typing import Any

from passwright._attributes import Attribute
from passwright._passes.local import RulePass
from passwright._passes.registrar import PassRegistrar
from passwright._registry.registry import Pack, PassRegistry


def _attribute(attribute: Attribute) -> dict[str, Any]:
    default = None if attribute.required else repr(attribute.default)
    return {
        "name": attribute.name,
        "type": attribute.type_name,
        "required": attribute.required,
        "default": default,
        "doc": attribute.doc,
    }


def pass_record(registry: PassRegistry, registrar: PassRegistrar) -> dict[str, Any]:
    fields = "name pack stage kind complete improves after before needs summary doc".split()  # noqa: SIM905
    return {field: getattr(registrar, field) for field in fields} | {
        "targets": [
            n for n, (t, _) in sorted(registry._targets.items()) if registrar.name in t.add
        ],
        "attributes": [_attribute(each) for each in registrar.attributes.values()],
        "graph_attributes": [_attribute(each) for each in registrar.graph_attributes.values()],
    }


def pass_text(registry: PassRegistry, registrar: PassRegistrar) -> str:
    record = pass_record(registry, registrar)
    lines = [registrar.name, "", *([registrar.doc, ""] if registrar.doc else [])]
    record["complete"] = "yes" if registrar.complete else "no"
    for field in "pack stage kind improves complete after before needs targets".split():  # noqa: SIM905
        if value := record[field]:
            lines.append(f"{field + ':':10}{value if isinstance(value, str) else ', '.join(value)}")
    for title in ("attributes", "graph_attributes"):
        lines += ["", f"{title.replace('_', ' ')}:"] if record[title] else []
        for each in record[title]:
            default = " (required)" if each["required"] else f" = {each['default']}"
            lines.append(f"  {each['name']}: {each['type']}{default}")
            lines += [f"      {each['doc']}"] if each["doc"] else []
    made = registrar.create()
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
