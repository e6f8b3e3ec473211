"""The outcome of comparing two models."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from passwright._runtime.runtime import Feed


class Different(Exception):
    """The models differ for this reason, on these inputs."""

    def __init__(self, reason: str, feed: Feed | None) -> None:
        super().__init__(reason)
        self.feed = feed


@dataclasses.dataclass(frozen=True)
class Verification:
    """A verdict, its reason, and the largest absolute error seen in each output."""

    verdict: Literal["equal", "different", "could not check"]
    reason: str
    errors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    feed: Feed | None = dataclasses.field(default=None, repr=False)
    """The inputs on which the models differ."""
    tolerance: str = ""
    """What was allowed, in words."""
    not_exercised: Sequence[str] = ()
    """The branches and outputs about which the inputs showed nothing."""

    def __bool__(self) -> bool:
        return self.verdict == "equal"


def as_json(verification: Verification) -> dict[str, Any]:
    return {
        "verdict": verification.verdict,
        "reason": verification.reason,
        "errors": {n: e if math.isfinite(e) else None for n, e in verification.errors.items()},
        "tolerance": verification.tolerance,
        "not_exercised": list(verification.not_exercised),
    }
