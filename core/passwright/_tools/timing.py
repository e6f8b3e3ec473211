"""Timing two models against each other, so that the machine's drift falls on both alike."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from typing import Any

import onnx_ir as ir

from passwright._inputs.arrays import USUAL
from passwright._inputs.feeds import FeedMaker
from passwright._inputs.search import HELP, InputSearch
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.session import Session

_LEAST_ROUNDS, _MOST_ROUNDS = 8, 5000
_WARM_UP = 2
_SAME = 0.02  # two sessions of one file differ about this much, by where their memory lies


def accepted_feed(maker: FeedMaker, session: Session) -> Feed:
    """Generated inputs that the model takes, at the smallest batch if it can."""
    search, candidates = InputSearch(maker, session.run), list(maker.sizes.candidates())
    for sizes, style in itertools.product(
        [*candidates[1:2], *candidates[:1], *candidates[2:]], USUAL
    ):
        if run := search.attempt(sizes, style, turn=0):
            return run.feed
    raise RuntimeFailure(f"a model rejects the inputs ({search.failure}); {HELP}")


def under_both_names(feed: Feed, first: ir.Model, second: ir.Model) -> Feed:
    """A feed for either model. Inputs that were renamed go by their position."""
    ours, theirs = (
        [value.name or "" for value in model.graph.inputs if not value.is_initializer()]
        for model in (first, second)
    )
    pairs = [*zip(ours, theirs), *zip(theirs, ours)]
    return {**{new: feed[old] for old, new in pairs if old in feed}, **feed}


def paired_times(
    first: Session, second: Session, feed: Feed, seconds: float, least_rounds: int = _LEAST_ROUNDS
) -> dict[str, Any]:
    """Each round runs A, B, B, A. The interval holds the true median ratio with 95% confidence."""
    for session in (first, second) * _WARM_UP:
        session.time(feed)
    rounds: list[tuple[float, float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < least_rounds or (
        time.perf_counter() < deadline and len(rounds) < _MOST_ROUNDS
    ):
        a, b, again_b, again_a = (each.time(feed) for each in (first, second, second, first))
        rounds.append(((a + again_a) / 2, (b + again_b) / 2))
    ratios = sorted(b / a for a, b in rounds)
    # The number of ratios below the true median is binomial, whatever their distribution.
    outside = max(0, math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios))) / 2) - 1)
    low, high = ratios[outside], ratios[-1 - outside]
    verdict = (
        "faster" if high < 1 - _SAME else "slower" if low > 1 + _SAME else "no clear difference"
    )
    return {
        "ratio": statistics.median(ratios),
        "interval": [low, high],
        "verdict": verdict,
        "seconds": [statistics.median(side) for side in zip(*rounds)],
        "rounds": len(rounds),
    }
