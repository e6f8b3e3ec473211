"""What each command does, and its exit status."""

from __future__ import annotations

import collections
import dataclasses
import functools
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from passwright._api import inspection, value_parsing
from passwright._api.building import build_pipeline
from passwright._api.commands import explain, verify
from passwright._api.options import FolderVerifyOptions, PipelineOptions
from passwright._cli import catalogue, display, grammar, scaffold, summary, views
from passwright._cli.display import say
from passwright._cli.optimizing import optimize
from passwright._cli.status import DONE, FAULT, OF_VERDICT
from passwright._cli.target_description import target_text
from passwright._plugins.catalog import Catalog
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._support.errors import UsageError
from passwright._verify.verification import as_json

_SHOWN_PLACES, _SHOWN_MISSES = 3, 8


def _catalog() -> Catalog:
    return catalog_of(default_registry())


def _show_as(args: Namespace, found: Any, for_people: Callable[[Any], None]) -> None:
    if args.json:
        print(json.dumps(found, indent=2))
    else:
        for_people(found)


def _verify(args: Namespace) -> int:
    keywords = grammar.keywords_of(args, FolderVerifyOptions, _catalog())
    found = as_json(verify(args.first, args.second, **keywords))
    _show_as(args, found, summary.verdict)
    return OF_VERDICT[found["verdict"]]


def _inspect(args: Namespace) -> int:
    found = inspection.inspect(args.model, find=args.find, target=",".join(args.target or ()))
    _show_as(args, found, views.inspection)
    return DONE


def _diff(args: Namespace) -> int:
    found = inspection.diff(args.first, args.second)
    _show_as(args, found, functools.partial(views.differences, in_full=args.all))
    return FAULT if any(found.values()) else DONE


def _bench(args: Namespace) -> int:
    keywords = grammar.keywords_of(args, FolderVerifyOptions, _catalog())
    keywords["feeds"] = [*keywords.get("feeds", ()), *keywords.pop("samples", ())]
    found = inspection.bench(
        args.first, args.second, threads=args.threads, seconds=args.seconds, **keywords
    )
    _show_as(args, found, views.generation_timings if "texts" in found else views.timings)
    return DONE


def _list(args: Namespace) -> int:
    registry = default_registry()
    loaded = [pack.name for pack in registry.packs if pack.status == "loaded"]
    if args.pack is not None and args.pack not in loaded:
        hint = _catalog().why_pack_is_absent(args.pack) or f"; these are: {', '.join(loaded)}"
        raise UsageError(f"no pack {args.pack!r} is loaded{hint}")
    filters = {key: getattr(args, key) for key in ("pack", "stage", "kind", "improves", "complete")}
    records = [catalogue.pass_record(_catalog(), name) for name in registry]
    records = [r for r in records if all(v is None or r[key] == v for key, v in filters.items())]
    records = [r for r in records if catalogue.mentions(_catalog(), r, args.words, args.operator)]
    if args.json:
        print(json.dumps(records, indent=2))
    elif not records:
        say("No pass matches.")
    else:
        rows = [
            (
                r["name"],
                r["stage"],
                r["kind"],
                "yes" if "default" in r["targets"] else "",
                f"Deprecated: {r['deprecated']}" if r["deprecated"] else r["summary"],
            )
            for r in records
        ]
        display.table(("pass", "stage", "kind", "default", "what it does"), rows)
    return DONE


def _show(args: Namespace) -> int:
    catalog, name = _catalog(), args.name.strip()
    if not catalog.find(name) and catalog.could_be_target(name):
        say(target_text(catalog, name))
    else:
        say(catalogue.pass_text(catalog, name))
    return DONE


def _packs(args: Namespace) -> int:
    records = [catalogue.pack_record(_catalog(), pack) for pack in default_registry().packs]
    if args.json:
        print(json.dumps(records, indent=2))
        return DONE
    rows = [
        (r["name"], r["version"], len(r["passes"]), ", ".join(r["targets"]), ": ".join(status))
        for r in records
        for status in [filter(None, (r["status"], r["reason"]))]
    ]
    display.table(("pack", "version", "passes", "targets", "status"), rows, right=(2,))
    return DONE


def _pipeline(args: Namespace) -> int:
    sys.stdout.buffer.write(
        build_pipeline(**grammar.keywords_of(args, PipelineOptions, _catalog())).to_toml().encode()
    )
    return DONE


def _explain(args: Namespace) -> int:
    keywords = grammar.keywords_of(args, PipelineOptions, _catalog())
    findings = explain(args.model, args.name, samples=args.samples or (), **keywords)
    fired = [each for each in findings if each.reason is None]
    misses = [each for each in findings if each.reason is not None]
    shown = misses if args.all else misses[:_SHOWN_MISSES]
    if not fired:
        say(f"{args.name} did not fire.")
    if not findings:
        say("It reported no near miss: nothing in the model is of the kind that it works on.")
    for finding in (*fired, *shown):
        count, rule = len(finding.places), finding.rule or args.name
        times = "once" if count == 1 else f"{count} times"
        reason = finding.reason and display.plain(finding.reason)
        say(f"{rule} missed {times}: {reason}" if reason else f"{rule} fired {times}")
        places = [place for place in finding.places if place]
        for place in places if args.all else places[:_SHOWN_PLACES]:
            say(f"    {display.plain(', '.join(place))}")
        if not args.all and len(places) > _SHOWN_PLACES:
            say(f"    and {len(places) - _SHOWN_PLACES} more")
    if len(shown) < len(misses):
        say(f"--all lists {len(misses) - len(shown)} more kinds of miss.")
    return DONE


def _check(args: Namespace) -> int:
    from passwright._api.checking import check_rules  # no other command needs its many modules

    settings, found = value_parsing.settings(args.set or []), []
    for each in check_rules(
        args.pack, only=args.only, seed=args.seed, effort=args.effort, settings=settings
    ):
        found.append(each)
        if not args.json:
            say(str(each))
    counts = collections.Counter(each.status for each in found)
    if args.json:
        print(json.dumps([dataclasses.asdict(each) for each in found], indent=2))
    elif found:
        say(", ".join(f"{status}: {count}" for status, count in counts.items()))
    else:
        say(
            "The pack is valid, and has no such rule."
            if args.only
            else "The pack is valid, and has no rules."
        )
    return FAULT if counts["fault"] else DONE


def _new_pack(args: Namespace) -> int:
    say(scaffold.write_pack(Path(args.name)))
    return DONE


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "optimize": lambda args: optimize(args, default_registry()),
    "verify": _verify,
    "inspect": _inspect,
    "diff": _diff,
    "bench": _bench,
    "list": _list,
    "show": _show,
    "packs": _packs,
    "pipeline": _pipeline,
    "explain": _explain,
    "check": _check,
    "new-pack": _new_pack,
}
