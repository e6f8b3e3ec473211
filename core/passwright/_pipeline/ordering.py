"""The order of passes: by stage, by constraints, by the user's order, and then by name."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from passwright._passes.base import PassInfo
from passwright._passes.registrar import ALL_OTHERS, STAGES, PassRegistrar
from passwright._support.errors import UsageError


def precedes(first: PassRegistrar, second: PassRegistrar) -> bool:
    return second.name in first.before or first.name in (*second.after, *second.needs)


def edge(registrar: PassRegistrar) -> int:
    """Negative for a pass that asks to be first in its stage, and positive for last.

    Of those that ask to be last, one that runs only once comes after those that repeat.
    """
    last = 1 if registrar.repeats else 2
    return last * (ALL_OTHERS in registrar.after) - (ALL_OTHERS in registrar.before)


def goes_before(new: PassRegistrar, present: PassRegistrar) -> bool:
    """Whether a pass that joins a stage must be put before one that is there."""
    return precedes(new, present) or (edge(new) < edge(present) and not precedes(present, new))


def in_order(infos: Sequence[PassInfo], named: Sequence[str]) -> list[PassInfo]:
    by_name = {info.name: info.declared for info in infos}
    earlier = {
        name: [other for other in (*each.after, *each.needs) if other in by_name]
        for name, each in by_name.items()
    }
    for name, registrar in by_name.items():
        for other in filter(by_name.__contains__, registrar.before):
            earlier[other].append(name)
    for name, others in earlier.items():
        for other in others:
            if STAGES.index(by_name[other].stage) > STAGES.index(by_name[name].stage):
                raise UsageError(
                    f"pass {other!r} must run before {name!r}, but its stage "
                    f"({by_name[other].stage}) comes after that one's ({by_name[name].stage})"
                )
    sorter = graphlib.TopologicalSorter(earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " before ".join(error.args[1])
        raise UsageError(f"the passes' ordering has a cycle: {cycle}") from None
    place = {name: index for index, name in reversed(list(enumerate(named)))}

    def priority(name: str) -> tuple[int, int, int, str]:
        registrar = by_name[name]
        return STAGES.index(registrar.stage), edge(registrar), place.get(name, len(named)), name

    ordered: list[str] = []
    ready: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=priority, reverse=True)
        ordered.append(ready[-1])
        sorter.done(ready.pop())
    found = {info.name: info for info in infos}
    return [found[name] for name in ordered]
