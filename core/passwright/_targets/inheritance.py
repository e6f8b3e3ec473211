"""A target together with those that it includes, as one target."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from passwright._run.legality import ask
from passwright._support.errors import UsageError
from passwright._targets.support import by_operator
from passwright._targets.target import Conditions, OpsetRange, Target, operator_names

Lookup = Callable[[str], Target]


def ancestors(target: Target, lookup: Lookup, path: tuple[str, ...] = ()) -> dict[str, Target]:
    """The targets that it includes, directly or not."""
    path = (*path, target.name)
    found: dict[str, Target] = {}
    for name in target.includes:
        if name in path:
            raise UsageError(f"targets include each other: {' -> '.join([*path, name])}")
        found |= {name: lookup(name), **ancestors(lookup(name), lookup, path)}
    return found


def independent(targets: Iterable[Target], lookup: Lookup) -> list[Target]:
    """Those that no other of them includes, each with all that it inherits."""
    by_name = {target.name: target for target in targets}
    included = {name for target in by_name.values() for name in ancestors(target, lookup)}
    return [flattened(target, lookup) for name, target in by_name.items() if name not in included]


def flattened(target: Target, lookup: Lookup) -> Target:
    """Lists add up, and where only one value can hold, the target's own wins."""
    ancestors(target, lookup)  # which refuses a circle
    parents = independent(map(lookup, target.includes), lookup)
    if not parents:
        return target
    refuse_conflicts(parents, lookup, decided={*target.add, *target.skip, *target.settings})
    family = [*parents, target]
    own_runs = operator_names(target.runs or ())
    inherited_avoids = {
        name: why
        for parent in parents
        for key, why in parent.avoids.items()
        for name in operator_names([key])
        if name not in own_runs
    }
    tensors = [each.tensors for each in parents if each.tensors]
    runs = [each for member in family for each in member.runs or ()]
    lowest, highest = common_opsets(parents)
    changes: dict[str, Any] = {
        "add": _joined(target.add, [parent.add for parent in parents], without=target.skip),
        "skip": _joined(target.skip, [parent.skip for parent in parents], without=target.add),
        "settings": {key: value for each in family for key, value in each.settings.items()},
        "flags": {flag: key for each in family for flag, key in each.flags.items()},
        "runtime": target.runtime or next((each.runtime for each in parents if each.runtime), None),
        "runs": list(dict.fromkeys(runs)) if any(each.is_device for each in family) else None,
        "avoids": inherited_avoids | dict(target.avoids),
        "conditions": _merged(target.conditions, [parent.conditions for parent in parents]),
        "faults": _merged(target.faults, [parent.faults for parent in parents]),
        "tensors": target.tensors or (_all_of(tensors) if tensors else None),
        "opsets": (target.opsets[0] or lowest, target.opsets[1] or highest),
        "dtypes": target.dtypes or common_types(parents, "dtypes"),
        "quantized": target.quantized or common_types(parents, "quantized"),
        "partitions": all(each.partitions for each in family),
    }
    # Portability goes with a runtime, so only a target that takes over that one takes over this.
    by_runtime = (each.portability for each in parents if each.runtime and not target.runtime)
    own = target.portability
    changes["portability"] = next(by_runtime, None) if own is None else own
    # What it leaves unsaid is inherited, such as a field that only devices have.
    for field in dataclasses.fields(Target):
        if field.name not in changes and getattr(target, field.name) is None:
            values = (getattr(parent, field.name) for parent in parents)
            changes[field.name] = next((value for value in values if value is not None), None)
    return dataclasses.replace(target, **changes)


def _merged(own: Conditions, inherited: Iterable[Conditions]) -> Conditions:
    found = by_operator(inherited) | by_operator([own])
    return {name: _all_of(checks) for name, checks in found.items()}


def _joined(
    own: Sequence[str], inherited: Iterable[Sequence[str]], without: Collection[str]
) -> list[str]:
    names = dict.fromkeys(itertools.chain(own, *inherited))
    return [name for name in names if name in own or name not in without]


def _all_of(checks: Sequence[Callable[[Any], object]]) -> Callable[[Any], object]:
    def all_conditions(subject: Any) -> None:
        for check in checks:
            ask(check, subject)

    return checks[0] if len(checks) == 1 else all_conditions


def common_opsets(targets: Sequence[Target]) -> OpsetRange:
    lowest = max(filter(None, (each.opsets[0] for each in targets)), default=None)
    return lowest, min(filter(None, (each.opsets[1] for each in targets)), default=None)


def common_types(targets: Sequence[Target], field: str) -> tuple[str, ...]:
    """The types that all those list that list any."""
    stated = [types for each in targets if (types := getattr(each, field))]
    return tuple(name for name in next(iter(stated), ()) if all(name in each for each in stated))


def refuse_conflicts(targets: Sequence[Target], lookup: Lookup, decided: Collection[str]) -> None:
    """`decided` holds the passes and settings on which someone with the last word has chosen."""
    for first, second in itertools.permutations(targets, 2):
        # A pass that both inherit is one that the second has chosen to do without.
        shared = ancestors(first, lookup).keys() & ancestors(second, lookup).keys()
        inherited = {name for each in shared for name in lookup(each).add}
        if conflict := _conflict(first, second, {*decided, *inherited}):
            raise UsageError(f"targets {first.name} and {second.name} conflict: {conflict}")


def _conflict(first: Target, second: Target, decided: Collection[str]) -> str | None:
    for name in first.add:
        if name in second.skip and name not in decided:
            return f"{first.name} adds {name}, and {second.name} skips it; --add or --skip decides"
    for key, value in first.settings.items():
        other = second.settings.get(key, value)
        if repr(other) != repr(value) and key not in decided:
            return f"they set {key} to {value!r} and to {other!r}"
    lowest, highest = first.opsets[0], second.opsets[1]
    if lowest and highest and lowest > highest:
        return f"{first.name} needs opset {lowest} or later, and {second.name} {highest} or earlier"
    for field in ("dtypes", "quantized"):
        ours, theirs = getattr(first, field), getattr(second, field)
        if ours and theirs and not {*ours} & {*theirs}:
            return f"one computes in {', '.join(ours)}, and the other in {', '.join(theirs)}"
    if first.compile and second.compile and first.compile is not second.compile:
        return "each has its own compiler"
    if first.runs is not None and second.runs is not None:
        ours, theirs = operator_names(first.runs), operator_names(second.runs)
        if own := next((name for name in ours if "::" in name and name not in theirs), None):
            return f"a model is placed on one device, and {second.name} does not run {own}"
        if not {*ours} & {*theirs}:
            return "a model is placed on one device, and they have no operator in common"
    return None
