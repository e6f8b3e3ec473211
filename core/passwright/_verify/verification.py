"""The outcome of comparing two models."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

from passwright._verify.session import Feed


@dataclasses.dataclass(frozen=True)
class Verification:
    """A verdict, its reason, and the largest absolute error seen in each output."""

    verdict: Literal["equal", "different", "could not check"]
    reason: str
    errors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    feed: Feed | None = dataclasses.field(default=None, repr=False)
    """The inputs on which the models differ."""

    def __bool__(self) -> bool:
        return self.verdict == "equal"

    def _as_json(self) -> dict[str, Any]:
        errors = {name: e if math.isfinite(e) else None for name, e in self.errors.items()}
        return {"verdict": self.verdict, "reason": self.reason, "errors": errors}
