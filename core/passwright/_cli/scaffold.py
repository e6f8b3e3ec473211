"""Writing a new pack from the template."""

from __future__ import annotations

import re
import string
from pathlib import Path

from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._support.errors import UsageError, cause_of

_TEMPLATE = Path(__file__).with_name("template")


def write_pack(folder: Path) -> str:
    """Returns what to do next."""
    name = re.sub(r"^passwright_", "", folder.name.lower().replace("-", "_"))
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name):
        raise UsageError(
            f"{folder.name!r} cannot name a pack: start with a letter, "
            "and use letters, digits, '-' and '_'"
        )
    registry = default_registry()
    if name in catalog_of(registry).targets or any(pack.name == name for pack in registry.packs):
        raise UsageError(f"an installed pack or target is already called {name!r}")
    fields = {"name": name, "distribution": f"passwright-{name.replace('_', '-')}"}
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} exists and is not empty")
        for source in _TEMPLATE.rglob("*.in"):
            relative = str(source.relative_to(_TEMPLATE).with_suffix("")).replace("NAME", name)
            text = string.Template(source.read_text(encoding="utf-8")).substitute(fields)
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {cause_of(error)}") from None
    path = folder if folder.is_absolute() else f"./{folder}"
    return (
        f"Wrote the pack {name!r}. Next:\n"
        f'    pip install -e "{path}[test]"\n'
        f"    pytest {path}\n"
        f"    passwright list --pack {name}"
    )
