"""What `inspect`, `diff` and `bench` have found, for people."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from passwright._cli.display import plain, say, table
from passwright._run.report import size_text
from passwright._runtime.runtime import Placement
from passwright._support.errors import some_of
from passwright._tools.differences import type_text

_SHOWN_ROWS, _SHOWN_HEAVIEST = 20, 5
_MAX_FORMULA = 160  # characters


def inspection(found: Mapping[str, Any]) -> None:
    if "values" in found:
        rows = [(each["name"], each["source"], type_text(each)) for each in found["values"]]
        if rows:
            table(("value", "from", "type"), rows)
        else:
            say("No value has such a name.")
    else:
        _contents(found)
    if "unsupported" in found:
        groups = collections.defaultdict(list)
        for each in found["unsupported"]:
            groups[each["operator"], each["reason"]].append(each["name"])
        say(f"\nAs it stands, the target cannot run {len(found['unsupported'])} of its nodes.")
        if groups:
            kinds = [(op, len(names), why, names[0]) for (op, why), names in groups.items()]
            table(("operator", "nodes", "reason", "such as"), kinds, right=(1,))


def _contents(found: Mapping[str, Any]) -> None:
    sides = [(side, each) for side in ("input", "output") for each in found[f"{side}s"]]
    table(("", "name", "type"), [(side, each["name"], type_text(each)) for side, each in sides])
    say()
    counts = sorted(found["operators"].items(), key=lambda item: -item[1])
    table(("operator", "nodes"), [*counts, ("all", found["nodes"])], right=(1,))
    opsets = ", ".join(
        f"{name or 'ai.onnx'} {version}" for name, version in found["opsets"].items()
    )
    say(f"\nopsets:     {plain(opsets)} (IR version {found['ir_version']})")
    say(f"parameters: {found['parameters']:,}")
    say(f"size:       {size_text(found['bytes'])}")
    say(f"FLOPs:      {_flops(found['flops'])}")
    if uncounted := [f"{count} {name}" for name, count in found["uncounted"].items()]:
        say(f"            and those of {plain(some_of(uncounted))}, which are not known")
    if heaviest := found["heaviest"][:_SHOWN_HEAVIEST]:
        say()
        rows = [(each["name"], each["operator"], _flops(each["flops"])) for each in heaviest]
        table(("heaviest nodes", "operator", "FLOPs"), rows)


def _flops(count: int | str) -> str:
    text = f"{count:,}" if isinstance(count, int) else plain(count)
    return text if len(text) <= _MAX_FORMULA else f"{text[:_MAX_FORMULA]}... (--json has it all)"


def differences(found: Mapping[str, Any], *, in_full: bool) -> None:
    if not any(found.values()):
        say("The models have the same interface, nodes and weights.")
    for line in found["interface"]:
        say(plain(line))
    if found["operators"]:
        rows = [(name, *counts) for name, counts in found["operators"].items()]
        table(("operator", "A", "B"), rows, right=(1, 2))
    for key, title in (("removed", "only in A"), ("added", "only in B"), ("changed", "changed")):
        _nodes(title, found[key], len(found[key]) if in_full else _SHOWN_ROWS)


def _nodes(title: str, nodes: Sequence[Mapping[str, Any]], limit: int) -> None:
    if nodes:
        say(f"\n{title}: {len(nodes)}")
    for each in nodes[:limit]:
        changes = f": {'; '.join(each['changes'])}" if "changes" in each else ""
        say(plain(f"  {each['operator']} {each['name']!r}{changes}"))
    if len(nodes) > limit:
        say(f"  and {len(nodes) - limit} more, which --all lists")


def timings(found: Mapping[str, Any]) -> None:
    shapes = [f"{name}{shape}" for name, shape in found["inputs"].items()]
    threads = _threads(found["threads"])
    say(plain(f"{found['rounds']} rounds in {found['runtime']}, {threads}, on {some_of(shapes)}"))
    rows = [(name, f"{seconds * 1000:.4g} ms") for name, seconds in zip("AB", found["seconds"])]
    table(("model", "median"), rows, right=(1,))
    for name, placement in zip("AB", found["placements"]):
        if where := str(Placement(**placement)):
            say(plain(f"{name} ran {where}"))
    interval = "95% interval: {:.3f} to {:.3f}".format(*found["interval"])
    say(f"{found['verdict']}: B takes {found['ratio']:.3f} of A's time ({interval})")


def generation_timings(found: Mapping[str, Any]) -> None:
    where = f"in {found['runtime']}, {_threads(found['threads'])}"
    say(plain(f"{found['rounds']} rounds {where}, from a prompt of {found['context']} tokens"))
    columns = zip("AB", found["first_token_seconds"], found["tokens_per_second"], found["texts"])
    rows = [(name, f"{1000 * s:.1f} ms", f"{rate:.1f}", text) for name, s, rate, text in columns]
    table(("folder", "first token", "tokens a second", "text"), rows, right=(1, 2))
    say(f"for each further token, B takes {found['ratio']:.3f} of A's time")


def _threads(count: int) -> str:
    return {0: "the runtime's threads", 1: "1 thread"}.get(count, f"{count} threads")
