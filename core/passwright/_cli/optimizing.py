"""The command `optimize`, for one model or for several into a folder."""

from __future__ import annotations

import collections
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from passwright._api.building import build_pipeline
from passwright._api.commands import optimize_file
from passwright._api.job import ONLY_WITH_VERIFY
from passwright._api.options import FileOptions, PipelineOptions, only
from passwright._cli import display, grammar, summary
from passwright._cli.display import plain, say
from passwright._cli.status import DONE, OF_VERDICT, report_error, worst
from passwright._io import neighbours
from passwright._plugins.registry import PassRegistry, catalog_of
from passwright._support.errors import UsageError, cause_of


def optimize(args: Namespace, registry: PassRegistry) -> int:
    keywords = grammar.keywords_of(args, FileOptions, catalog_of(registry)) | {"registry": registry}
    if not args.verify and keywords.keys() & ONLY_WITH_VERIFY:
        raise UsageError("--feed, --dim, --seed, --rtol and --atol work only with --verify")
    [first, *others] = args.models
    if others and (folder := next(filter(os.path.isdir, args.models), None)):
        raise UsageError(f"{folder} is a folder, which is one job; give it alone")
    if os.path.isdir(first) or not (others or args.output.endswith(("/", os.sep))):
        return _optimize_one(first, args.output, args, keywords)
    build_pipeline(**only(PipelineOptions, keywords))  # a wrong flag is said once
    statuses = []
    for source, output in _into_folder(args.models, Path(args.output), keywords).items():
        if not args.quiet:
            say(f"{plain(source)} -> {plain(output)}")
        try:
            statuses.append(_optimize_one(source, output, args, keywords))
        except Exception as error:  # one bad file does not stop the rest
            statuses.append(report_error(error, about=source))
    return worst(statuses)


def _into_folder(sources: list[str], folder: Path, keywords: dict[str, Any]) -> dict[str, Path]:
    if len(sources) > 1 and keywords.keys() & {"report", "dump_dir"}:
        raise UsageError("--report and --dump-dir take one model at a time")
    if folder.suffix == ".onnx" and not folder.is_dir():
        raise UsageError(f"several models go into a folder, and {folder} names a file")
    outputs = {source: folder / Path(source).name for source in sources}
    for output, count in collections.Counter(outputs.values()).items():
        if count > 1:
            raise UsageError(f"{count} of the models would be written to {output}")
    inputs = {entry: source for source in sources for entry in neighbours.link_chain(source)}
    for source, output in outputs.items():
        if inputs.get(neighbours.entry(output), source) != source:
            raise UsageError(f"cannot write {output}: it is another of the input models")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {cause_of(error)}") from None
    return outputs


def _optimize_one(
    source: str, output: str | Path, args: Namespace, keywords: dict[str, Any]
) -> int:
    with display.progress(is_wanted=not args.quiet) as instruments:
        report = optimize_file(source, output, instruments=instruments, **keywords)
    if args.profile:
        summary.profile(report)
        say()
    if args.quiet:
        summary.concerns(report)
    else:
        summary.totals(report)
    return OF_VERDICT[report.verification["verdict"]] if report.verification else DONE
