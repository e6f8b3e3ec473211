"""Which passes of a stage share one sweep."""

from __future__ import annotations

from collections.abc import Iterable

from passwright._passes.base import Pass, info_of
from passwright._passes.node_passes import RulePass
from passwright._pipeline.ordering import edge, precedes

Group = tuple[Pass, ...]  # one pass, or rule passes that share a sweep


def shares_sweeps(each: Pass) -> bool:
    """A pass that brings its own `run` or `call` decides itself when its rules apply."""
    return type(each).run is RulePass.run and type(each).call is Pass.call


def grouped(passes: Iterable[Pass], separate: bool) -> list[Group]:
    groups: list[list[Pass]] = []
    for each in passes:
        if groups and not separate and _may_join(groups[-1], each):
            groups[-1].append(each)
        else:
            groups.append([each])
    return [tuple(group) for group in groups]


def _may_join(group: list[Pass], new: Pass) -> bool:
    if not (shares_sweeps(group[0]) and shares_sweeps(new)):
        return False
    record = info_of(new).declared
    first = info_of(group[0]).declared
    if (record.costly, record.repeats) != (first.costly, first.repeats):
        return False
    earlier = (info_of(each).declared for each in group)
    return not any(
        other.name == record.name or precedes(other, record) or edge(other) != edge(record)
        for other in earlier
    )
