"""`passwright check`, from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from passwright._api.checking import check_rules
from passwright._check.outcomes import RuleOutcome
from passwright.testing._contract import require


def check_pack(
    pack: str | os.PathLike[str] | ModuleType,
    *,
    only: str = "",
    seed: int = 0,
    effort: float = 1,
    settings: Mapping[str, Any] | None = None,
) -> list[RuleOutcome]:
    """Test each rule, kernel and decomposition of a pack on models generated from its pattern.

    `pack` is the name of an installed one, a file or a module. A fault raises `AssertionError`.
    """
    outcomes = list(check_rules(pack, only=only, seed=seed, effort=effort, settings=settings or {}))
    faults = [str(each) for each in outcomes if each.status == "fault"]
    require(not faults, "\n".join(faults))
    return outcomes
