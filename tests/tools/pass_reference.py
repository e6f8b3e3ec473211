"""Writes docs/passes.md from the passes' declarations. Run it after changing one."""

from pathlib import Path

import passwright
from passwright._cli.catalogue import pass_record, presets
from passwright._passes.registrar import STAGES
from passwright._plugins.registry import catalog_of

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"
INTRO = """# Passes

The standard pack's passes, by stage. `passwright show NAME` also lists a pass's rules.
This page is written by `python tests/tools/pass_reference.py`.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def render():
    registry = passwright.default_registry()
    records = [
        pass_record(catalog_of(registry), name)
        for name in registry
        if registry[name].pack == "standard"
    ]
    lines = [INTRO]
    for stage in STAGES:
        lines += [f"## {stage}\n", "| pass | default | what it does |", "|---|---|---|"]
        for record in (each for each in records if each["stage"] == stage):
            attributes = [
                f"<br>`{a['name']}: {a['type']}{'' if a['required'] else ' = ' + a['default']}` {a['doc']}{presets(a)}"
                for a in record["attributes"]
            ]
            default = "yes" * ("default" in record["targets"])
            lines.append(
                f"| `{record['name']}` | {default} | {cell(record['doc'] + ''.join(attributes))} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
