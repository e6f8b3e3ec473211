"""A file of prompts, one to a line."""

from __future__ import annotations

from pathlib import Path

from passwright._support.errors import UsageError, cause_of


def read_prompts(path: Path) -> list[str]:
    """Blank lines, and the spaces around a prompt, do not count."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error)}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without its mark is valid UTF-8
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8, with one prompt to a line")
    prompts = [line.strip() for line in text.split("\n") if line.strip()]
    if not prompts:
        raise UsageError(f"{path}: the file has no prompts")
    return prompts
