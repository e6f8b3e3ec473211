"""The command line's grammar. The flags of `optimize` come from the declarations of its options."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence
from typing import Any, NoReturn

from passwright._api import options
from passwright._api.building import names_in
from passwright._api.options import Option, options_of
from passwright._api.value_parsing import is_named_shape
from passwright._passes.registrar import IMPROVEMENTS, KINDS, STAGES
from passwright._pipeline.selection import Text
from passwright._plugins.catalog import Catalog
from passwright._support.argument_checks import FLAG
from passwright._support.errors import UsageError

_CHOOSING = (options.PassOptions, options.DeploymentOptions)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def with_shapes_joined(words: Sequence[str]) -> list[str]:
    """argparse takes `-1,3,8,8` for a flag, and a second shape for a file's name."""
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        if last == "--input-shape" and not word.startswith("--"):
            joined[-1] = f"{last}={word}"
        elif last.startswith("--input-shape=") and word[:1] != "-" and is_named_shape(word):
            joined.append(f"--input-shape={word}")
        else:
            joined.append(word)
    return joined


def is_plain_run(words: Sequence[str]) -> bool:
    """Whether it optimizes files by the default passes, on which no other pack has any effect."""
    flags = {word for word in words if word.startswith("-")}
    is_plain = flags <= {"-o", "--output", "-q", "--quiet", "--external-data", "--profile"}
    return list(words[:1]) == ["optimize"] and is_plain and not any(map(os.path.isdir, words))


def files_to_load(words: Sequence[str]) -> list[str]:
    early = _Parser(prog="passwright", add_help=False, allow_abbrev=False)
    early.add_argument("--load", action="append", default=[])
    return list(dict.fromkeys(early.parse_known_args(words)[0].load))


def keywords_of(args: argparse.Namespace, group: type, catalog: Catalog) -> Any:
    """The keywords for those of a group's flags that were given."""
    found: dict[str, Any] = {}
    for name, option in options_of(group).items():
        if given := getattr(args, name, None):
            try:
                found[name] = True if option.kind is FLAG else option.parse(given)
            except UsageError as error:
                raise UsageError(f"{option.usage.split()[0]}: {error}") from None
    if "settings" in group.__annotations__ and (settings := _target_settings(args, catalog)):
        found["settings"] = settings | found.get("settings", {})
    return found


def _target_settings(args: argparse.Namespace, catalog: Catalog) -> dict[str, Text]:
    chosen = [catalog.whole_target(name) for name in names_in(",".join(args.target or ()))]
    settings: dict[str, Text] = {}
    for flag, owners in _target_flags(catalog).items():
        if (text := getattr(args, flag, None)) is not None:
            keys = [target.flags[flag] for target in chosen if flag in target.flags]
            if not keys:
                raise UsageError(f"{flag} works only with --target {' or '.join(owners)}")
            settings |= dict.fromkeys(keys, Text(text))
    return settings


def _target_flags(catalog: Catalog) -> dict[str, list[str]]:
    """Each flag that a pack brings, with the targets that have it."""
    found: dict[str, list[str]] = {}
    for name, (target, _) in sorted(catalog.targets.items()):
        for flag in target.flags:
            found.setdefault(flag, []).append(name)
    return found


def _add_option(group: Any, name: str, option: Option) -> None:
    flag, _, placeholder = option.usage.partition(" ")
    if option.kind is FLAG:
        group.add_argument(flag, dest=name, action="store_true", help=option.help)
    else:
        group.add_argument(flag, dest=name, action="append", metavar=placeholder, help=option.help)


def _add_groups(parser: argparse.ArgumentParser, *groups: type, only: Sequence[str] = ()) -> None:
    for declared in groups:
        group = parser.add_argument_group(declared.__doc__)
        for name, option in options_of(declared).items():
            if option.usage and (not only or name in only):
                _add_option(group, name, option)


def _add_target_flags(parser: argparse.ArgumentParser, catalog: Catalog) -> None:
    group = parser.add_argument_group("flags of targets")
    for flag, owners in _target_flags(catalog).items():
        name, _, field = catalog.target(owners[0]).target.flags[flag].rpartition(".")
        info = catalog.find(name)
        attribute = info and info.declared.attributes.get(field)
        doc = attribute.doc if attribute else ""
        help = f"with --target {' or '.join(owners)}: {doc}".replace("%", "%%")
        how: dict[str, Any] = {"metavar": field.upper()}
        if attribute and attribute.type_name == "bool":
            how = {"action": "store_const", "const": "true"}
        # A flag that the command has itself stays the command's; `--set` reaches the attribute.
        with contextlib.suppress(argparse.ArgumentError):
            group.add_argument(flag, dest=flag, help=help, **how)


def parser(catalog: Catalog) -> argparse.ArgumentParser:
    top = _Parser(prog="passwright", description="Optimize ONNX models.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, help: str, /, **positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        for dest, metavar in positional.items():
            sub.add_argument(dest, metavar=metavar)
        sub.add_argument("--load", action="append", metavar="FILE.py", help="use a file as a pack")
        return sub

    sub = command("optimize", "optimize a model, an exported folder, or several models")
    sub.add_argument("models", nargs="+", metavar="IN")
    sub.add_argument("-o", "--output", required=True, metavar="OUT", help="a file, or a FOLDER/")
    sub.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    _add_option(sub, "external_data", options_of(options.FileOptions)["external_data"])
    sub.add_argument("--profile", action="store_true", help="show time and counts for each pass")
    _add_groups(sub, options.RunOptions, *_CHOOSING, options.VerifyOptions, options.FolderOptions)
    _add_target_flags(sub, catalog)

    sub = command("verify", "compare the outputs of two models", first="A", second="B")
    sub.add_argument("--json", action="store_true")
    _add_groups(sub, options.VerifyOptions, options.FolderOptions)

    sub = command("inspect", "show a model's interface, operators, size and FLOPs", model="MODEL")
    sub.add_argument("--json", action="store_true")
    sub.add_argument("--find", metavar="TEXT", help="list the values whose names hold this text")
    sub.add_argument("--target", action="append", metavar="NAME", help="list what it cannot run")

    sub = command("diff", "show how two models differ", first="A", second="B")
    sub.add_argument("--json", action="store_true")
    sub.add_argument("--all", action="store_true", help="list every node that differs")

    sub = command("bench", "time two models against each other", first="A", second="B")
    sub.add_argument("--json", action="store_true")
    sub.add_argument(
        "--threads", type=int, default=1, help="0 lets the runtime choose (default: 1)"
    )
    sub.add_argument("--seconds", type=float, default=3.0, help="how long to measure (default: 3)")
    running = ("runtime", "runtime_options", "samples", "feeds", "dims")
    _add_groups(sub, options.VerifyOptions, only=running)
    _add_groups(sub, options.FolderOptions)

    sub = command("explain", "show where a pass fires, and why not", model="IN", name="PASS")
    sub.add_argument("--all", action="store_true", help="list every place and every miss")
    _add_option(sub, "samples", options_of(options.VerifyOptions)["samples"])
    _add_groups(sub, *_CHOOSING)
    _add_target_flags(sub, catalog)

    sub = command("pipeline", "print the chosen pipeline as TOML")
    _add_groups(sub, *_CHOOSING)
    _add_target_flags(sub, catalog)

    sub = command("list", "list the passes")
    sub.add_argument("words", nargs="*", metavar="WORD", help="only those that mention these")
    sub.add_argument("--operator", metavar="NAME", help="only those that work on this operator")
    sub.add_argument("--json", action="store_true")
    sub.add_argument("--pack", help="only this pack's")
    for flag, choices in (("--stage", STAGES), ("--kind", KINDS), ("--improves", IMPROVEMENTS)):
        sub.add_argument(flag, choices=choices)
    sub.add_argument("--complete", action=argparse.BooleanOptionalAction, help="done in one run")

    command("show", "describe a pass or a target", name="NAME")

    sub = command("check", "test a pack's rules on generated models", pack="FILE.py|PACK")
    sub.add_argument("--json", action="store_true")
    sub.add_argument("--only", metavar="TEXT", default="", help="the rules whose names hold this")
    sub.add_argument("--seed", type=int, default=0, help="generate other models (default: 0)")
    sub.add_argument("--effort", type=float, default=1, help="2 tries twice as many models")
    sub.add_argument(
        "--set", action="append", metavar="PASS.ATTR=VALUE", help="set an attribute of a pass"
    )

    command("packs", "list the installed packs").add_argument("--json", action="store_true")
    command("new-pack", "write a new pack into the folder NAME", name="NAME")
    return top
