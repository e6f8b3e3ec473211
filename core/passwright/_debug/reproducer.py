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

from passwright._debug.bisection import Blame, Replay
from passwright._io.loading import MODEL_FILE
from passwright._io.saving import save
from passwright._pipeline import pipeline_file
from passwright._pipeline.plan import Plan
from passwright._runtime.runtime import Feed
from passwright._support.errors import UsageError, cause_of

FORMAT = 1
_MANIFEST = "reproducer.json"


class NoReproducer(Exception):
    """The run cannot be written down, for this reason."""


def write_reproducer(
    beside: Path,
    run: Replay,
    blame: Blame,
    feed: Feed | None,
    flags: Sequence[str],
    *,
    alone: bool = True,
) -> Path:
    """Write the model just before the rewrite, the pipeline, the data and the command."""
    model, plan = _start(run, blame, alone)
    names = (f"{beside.name}{f'.{n}' if n else ''}.repro" for n in itertools.count())
    folder = next(
        path
        for path in map(beside.with_name, names)
        if not path.exists() or _is_reusable(path, run.original)
    )
    command = ["passwright", "optimize", "model.onnx", "-o", "result.onnx"]
    command += ["--pipeline", "pipeline.toml", *flags, *(["--feed", "feed.npz"] if feed else [])]
    command += [f"--load={pack.file}" for pack in plan.packs() if pack.file]
    samples = run.evaluator.samples if run.evaluator.loads else ()
    command += ["--samples", "samples"] if samples else []
    try:
        text = pipeline_file.render(plan)
        if len(text) > pipeline_file.MAX_LENGTH:
            raise NoReproducer("the attributes are too large for a pipeline file")
        folder.mkdir(exist_ok=True)
        save(model, folder / "model.onnx")
        (folder / "pipeline.toml").write_text(text, encoding="utf-8")
        for stale in (folder / "feed.npz", *folder.glob("samples/*.npz")):
            stale.unlink(missing_ok=True)
        if feed:
            _write_feed(folder / "feed.npz", feed)
        for index, sample in enumerate(samples):
            (folder / "samples").mkdir(exist_ok=True)
            _write_feed(folder / "samples" / f"{index:05}.npz", sample)
        replay = f'#!/bin/sh\ncd "$(dirname "$0")" && {shlex.join(command)}\n'
        (folder / "replay.sh").write_text(replay, encoding="utf-8")
        (folder / "replay.sh").chmod(0o755)
        fields = {k: v for k, v in dataclasses.asdict(blame).items() if k != "reproducer"}
        manifest = {"format": FORMAT, **fields, "command": command}
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    except UsageError as error:
        raise NoReproducer(str(error)) from None
    except OSError as error:
        raise NoReproducer(f"cannot write {folder}: {cause_of(error)}") from None
    return folder


def _start(run: Replay, blame: Blame, alone: bool) -> tuple[ir.Model, Plan]:
    """A saved model forgets which passes have run, so a pass that cares replays from the start."""
    model, plan, culprit = run.original, run.plan, run.plan.find(blame.pass_name)
    declared = plan.info(blame.pass_name).declared
    given = {k: v for k, v in model.graph.meta.items() if not k.startswith("passwright.")}
    if alone and culprit and not (declared.needs or declared.graph_attributes):
        model = run.state_after(blame.number - 1).model
        plan = plan.with_stages({s: [culprit] for s, ps in plan.stages.items() if culprit in ps})
    return model, dataclasses.replace(plan, graph_attrs={**plan.graph_attrs, **given})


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
