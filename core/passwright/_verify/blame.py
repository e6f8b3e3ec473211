"""Finding the first bad rewrite of a run, and writing down how to see it again."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import itertools
import json
import shlex
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from passwright._errors import UsageError
from passwright._model import walk
from passwright._model.loading import MODEL_FILE
from passwright._model.saving import save
from passwright._passes.base import Pass
from passwright._pipeline.pipeline import Pipeline
from passwright._rewriting.journal import Halt, Journal, Rewrite
from passwright._verify.runnable import Feed

FORMAT = 1
_MANIFEST = "reproducer.json"


@dataclasses.dataclass(frozen=True)
class Blame:
    """The rewrite at fault. `rule` is None for a pass that is not made of rules."""

    pack: str | None
    pass_name: str
    rule: str | None
    nodes: Sequence[str]
    number: int
    reproducer: Path | None = None

    def __str__(self) -> str:
        parts = [f"pack {self.pack!r}"] if self.pack else []
        parts += [f"pass {self.pass_name!r}", *([f"rule {self.rule!r}"] if self.rule else [])]
        nodes = f", at {', '.join(self.nodes)}" if self.nodes else ""
        return f"rewrite {self.number} ({', '.join(parts)}){nodes}"


def state_after(original: ir.Model, pipeline: Pipeline, count: int) -> ir.Model:
    """A copy of the model as it was after the first `count` rewrites."""
    model = original.clone()
    with contextlib.suppress(Halt):
        pipeline._execute(model, Journal(halt_after=count))
    return model


def first_bad(
    original: ir.Model,
    pipeline: Pipeline,
    rewrites: Sequence[Rewrite],
    is_bad: Callable[[ir.Model], bool],
) -> Blame:
    """Bisect, given that the model is bad after all of `rewrites`."""
    # States from before the interface took its final form cannot be compared.
    start = max(
        (
            number
            for number, rewrite in enumerate(rewrites, 1)
            if rewrite.pass_name in pipeline and reshapes_interface(pipeline[rewrite.pass_name])
        ),
        default=1,
    )
    candidates = range(start, len(rewrites))
    index = bisect.bisect_left(
        candidates, True, key=lambda count: is_bad(state_after(original, pipeline, count))
    )
    number = start + index
    name, rule, nodes = rewrites[number - 1]
    if not nodes:
        before, after = (state_after(original, pipeline, n) for n in (number - 1, number))
        nodes = _changed_nodes(before, after) or _changed_nodes(after, before)
    return Blame(pipeline[name]._registrar.pack, name, rule, nodes, number)


def reshapes_interface(each: Pass) -> bool:
    return each._registrar.changes_interface and each._registrar.stage == "prepare"


def _changed_nodes(before: ir.Model, after: ir.Model) -> tuple[str, ...]:
    def key(node: ir.Node) -> object:
        values = [v and (v.name, id(v.const_value)) for v in (*node.inputs, *node.outputs)]
        attrs = [] if walk.subgraphs(node) else list(node.attributes.values())
        return node.op_identifier(), tuple(values), repr(attrs)

    unchanged = {key(node) for node in walk.nodes(after)}
    changed = (node for node in walk.nodes(before) if key(node) not in unchanged)
    return tuple(map(walk.describe, itertools.islice(changed, 8)))


def write_reproducer(
    beside: Path,
    original: ir.Model,
    pipeline: Pipeline,
    blame: Blame,
    feed: Feed | None,
    flags: Sequence[str],
    *,
    alone: bool = True,
) -> Blame:
    """Write the model just before the rewrite, the pipeline, the feed and the command."""
    culprit = pipeline[blame.pass_name]
    # A saved model forgets which passes have run, so a pass that cares replays from the start.
    if alone and not (culprit._registrar.needs or culprit._registrar.graph_attributes):
        original = state_after(original, pipeline, blame.number - 1)
        stages = {s: [culprit] for s, passes in pipeline._stages.items() if culprit in passes}
        pipeline = pipeline._with(stages)
    names = (f"{beside.name}{f'.{n}' if n else ''}.repro" for n in itertools.count())
    folder = next(
        path
        for path in map(beside.with_name, names)
        if not path.exists() or _is_reusable(path, original)
    )
    command = ["passwright", "optimize", "model.onnx", "-o", "result.onnx"]
    command += ["--pipeline", "pipeline.toml", *flags, *(["--feed", "feed.npz"] if feed else [])]
    try:
        text = pipeline.to_toml()
        folder.mkdir(exist_ok=True)
        save(original, folder / "model.onnx")
        (folder / "pipeline.toml").write_text(text, encoding="utf-8")
        (folder / "feed.npz").unlink(missing_ok=True)
        if feed:
            _write_feed(folder / "feed.npz", feed)
        replay = f'#!/bin/sh\ncd "$(dirname "$0")" && {shlex.join(command)}\n'
        (folder / "replay.sh").write_text(replay, encoding="utf-8")
        (folder / "replay.sh").chmod(0o755)
        fields = {k: v for k, v in dataclasses.asdict(blame).items() if k != "reproducer"}
        manifest = {"format": FORMAT, **fields, "command": command}
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    except (UsageError, OSError):
        return blame  # the fault matters more than the failure to record it
    return dataclasses.replace(blame, reproducer=folder)


def _is_reusable(folder: Path, model: ir.Model) -> bool:
    source = model.graph.meta.get(MODEL_FILE)
    return (folder / _MANIFEST).exists() and (source is None or source.parent != folder.resolve())


def _write_feed(path: Path, feed: Feed) -> None:
    # `np.savez` takes names as keywords, so an input called "file" would break it.
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in feed.items():
            array = np.asarray(data)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)
