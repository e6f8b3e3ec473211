"""The command line's grammar."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from passwright._cli.value_parsing import parse_setting, parse_shape, parse_sizes
from passwright._passes.registrar import IMPROVEMENTS, KINDS, STAGES
from passwright._support.errors import UsageError

_T = TypeVar("_T")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def _once_each(pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    found: dict[str, _T] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise UsageError(f"{name!r} is given twice, as {found[name]} and as {value}")
    return found


def choices_of(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `build_pipeline`."""
    lists = ("target", "add", "skip", "inputs", "outputs", "keep")
    return {name: ",".join(getattr(args, name)) for name in lists} | {
        "passes": ",".join(args.passes) if args.passes else None,
        "settings": _once_each(map(parse_setting, args.set)),
        "pipeline": args.pipeline,
        "opset": args.opset,
        "input_shapes": _once_each(map(parse_shape, args.input_shape)),
        "pin": _once_each(pair for text in args.pin for pair in parse_sizes(text)),
        "float16": args.float16,
    }


def checks_of(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `verify`."""
    return {
        "feeds": args.feed,
        "dims": _once_each(pair for text in args.dim for pair in parse_sizes(text)),
        "rtol": args.rtol,
        "atol": args.atol,
        "seed": args.seed,
    }


def _repeatable(group: Any, flag: str, metavar: str, help: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=help)


def _add_choosing(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("choosing passes")
    _repeatable(group, "--target", "NAME", "add a pack's target, such as ort")
    _repeatable(group, "--passes", "A,B", "run these instead of the default passes")
    _repeatable(group, "--add", "A,B", "run these as well")
    _repeatable(group, "--skip", "A,B", "leave these out")
    _repeatable(group, "--set", "PASS.ATTR=VALUE", "set an attribute (see 'passwright show PASS')")
    group.add_argument("--pipeline", metavar="FILE", help="start from a pipeline file")
    group = parser.add_argument_group("deployment")
    group.add_argument("--opset", type=int, metavar="N", help="raise or lower the opset")
    _repeatable(group, "--input-shape", "X:1,3,224,224", "fix an input's shape")
    _repeatable(group, "--pin", "DIM=N", "fix a named dimension")
    _repeatable(group, "--inputs", "A,B", "cut the model so that it starts at these values")
    _repeatable(group, "--outputs", "A,B", "cut the model so that it ends at these values")
    _repeatable(group, "--keep", "NAME", "keep an inner value and its name")
    group.add_argument("--float16", action="store_true", help="convert weights and compute")


def _add_checking(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparing outputs")
    _repeatable(group, "--feed", "FILE.npz", "inputs to use instead of generated ones")
    _repeatable(group, "--dim", "DIM=N", "the size of a dynamic dimension in generated inputs")
    group.add_argument("--rtol", type=float, help="relative tolerance (default: by type)")
    group.add_argument("--atol", type=float, help="absolute tolerance (default: 0)")
    group.add_argument("--seed", type=int, help="of the generated inputs (default: 0)")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="passwright", description="Optimize ONNX models.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, help: str, /, **positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        for dest, metavar in positional.items():
            sub.add_argument(dest, metavar=metavar)
        return sub

    sub = command("optimize", "optimize a model", model="IN")
    sub.add_argument("-o", "--output", required=True, metavar="OUT")
    sub.add_argument("--verify", action="store_true", help="compare outputs in onnxruntime")
    sub.add_argument("--report", metavar="FILE.json", help="write what was done as JSON")
    sub.add_argument("--check-each", action="store_true", help="validate after every pass")
    sub.add_argument("--dump-dir", metavar="DIR", help="write the model after each change")
    sub.add_argument("--profile", action="store_true", help="show time and counts for each pass")
    _add_choosing(sub)
    _add_checking(sub)
    sub = command("list", "list the passes")
    sub.add_argument("--json", action="store_true")
    sub.add_argument("--pack", help="only this pack's")
    for flag, choices in (("--stage", STAGES), ("--kind", KINDS), ("--improves", IMPROVEMENTS)):
        sub.add_argument(flag, choices=choices)
    sub.add_argument("--complete", action=argparse.BooleanOptionalAction, help="done in one run")
    command("show", "describe a pass", name="PASS")
    command("packs", "list the installed packs").add_argument("--json", action="store_true")
    _add_choosing(command("pipeline", "print the chosen pipeline as TOML"))
    _add_checking(command("verify", "compare two models", first="A", second="B"))
    sub = command("explain", "show where a pass fires, and why not", model="IN", name="PASS")
    sub.add_argument("--all", action="store_true", help="list every place and every miss")
    _add_choosing(sub)
    command("new-pack", "write a new pack into the folder NAME", name="NAME")
    return top
