"""A folder from which a fault can be seen again."""

from __future__ import annotations

import dataclasses
import itertools
import json
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from passwright._debug.bisection import Blame, state_after
from passwright._io.loading import MODEL_FILE
from passwright._io.saving import save
from passwright._pipeline.pipeline import Pipeline
from passwright._support.errors import UsageError
from passwright._verify.session import Feed

FORMAT = 1
_MANIFEST = "reproducer.json"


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
