"""Timing that a busy machine does not mislead."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence

from passwright import Session
from passwright_quantize.samples import Feed

_TIME_SLICE = 0.003  # seconds; a shorter run often ends before the scheduler interrupts it
_LEAST_ROUNDS, _MOST_ROUNDS = 6, 40
_SECONDS_FOR_EACH = 0.02
_SECONDS_IN_DOUBT = 10.0
_SPIN = 0.15


def least_times(runs: Sequence[tuple[Session, Feed]]) -> list[float]:
    """For short runs. They take turns, and the best of each is the one that was not disturbed."""
    least, spent = [math.inf] * len(runs), 0.0
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and spent >= _SECONDS_FOR_EACH * len(runs):
            break
        for index, (session, feed) in enumerate(runs):
            taken = session.time(feed)
            least[index], spent = min(least[index], taken), spent + taken
    return least


def idle_seconds(session: Session, feed: Feed) -> float:
    """About what a run would take if nothing else wanted the core."""
    seconds = min(session.time(feed) for _ in range(3))
    return seconds if seconds < _TIME_SLICE else seconds * _share_of_a_core()


def _share_of_a_core() -> float:
    start, used = time.perf_counter(), time.thread_time()
    while (elapsed := time.perf_counter() - start) < _SPIN:
        pass
    return min(max((time.thread_time() - used) / elapsed, 0.1), 1.0)


def time_ratio(before: Session, after: Session, feed: Feed) -> float:
    """The median of paired runs, which go on for as long as it is in doubt which is faster."""
    after.time(feed)
    ratios: list[float] = []
    spent = 0.0
    while len(ratios) < _MOST_ROUNDS:
        first, second = before.time(feed), after.time(feed)
        ratios.append(second / first)
        spent += first + second
        lead = abs(sum(1 if ratio < 1 else -1 for ratio in ratios))
        is_settled = lead > 2 * math.sqrt(len(ratios)) or spent > _SECONDS_IN_DOUBT
        if len(ratios) >= _LEAST_ROUNDS and is_settled and spent > 10 * _SECONDS_FOR_EACH:
            break
    return statistics.median(ratios)
