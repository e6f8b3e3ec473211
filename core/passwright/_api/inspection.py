"""The commands `inspect`, `diff` and `bench`, from Python. Each returns what `--json` prints."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passwright._api import folders
from passwright._api.building import build_pipeline
from passwright._api.options import (
    Feeds,
    FilePath,
    FolderVerifyOptions,
    Names,
    PipelineOptions,
    kinds_of,
)
from passwright._inputs.feeds import FeedMaker
from passwright._io.loading import MODEL_FILE, ModelSource, as_model, size_on_disk
from passwright._ir import walk
from passwright._pipeline.pipeline import plan_of
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._rewrite.body_inference import open_workspace
from passwright._run.workspace import Workspace
from passwright._runtime.runnable import runnable
from passwright._runtime.runtime import RuntimeFailure
from passwright._runtime.samples import Samples
from passwright._runtime.session import Session
from passwright._support.argument_checks import AMOUNT, COUNT, MODEL_OR_PATH, Kind, accepts
from passwright._support.errors import CannotCheck, UsageError
from passwright._tools import inspection, timing
from passwright._tools.differences import differences

_CHOICES, _INPUTS = kinds_of(PipelineOptions), kinds_of(FolderVerifyOptions)


def _opened(source: ModelSource) -> Workspace:
    return open_workspace(as_model(source), catalog_of(default_registry()).operators())


@accepts(model=MODEL_OR_PATH, find=Kind("text", str), target=_CHOICES["target"])
def inspect(model: ModelSource, *, find: str | None = None, target: Names = ()) -> dict[str, Any]:
    """A model's interface, operators, size and arithmetic. No weight is read.

    `find` adds the `values` whose names hold that text, and `target` the `unsupported` nodes.
    """
    workspace = _opened(model)
    found = inspection.summary(workspace)
    if isinstance(model, str | os.PathLike) and MODEL_FILE in workspace.model.graph.meta:
        found["bytes"] = size_on_disk(workspace.model)
    if find is not None:
        found["values"] = inspection.values_named(workspace, find)
    if target:
        workspace.supports = [
            each.with_faults() for each in plan_of(build_pipeline(target=target)).supports()
        ]
        workspace.sealed = walk.partitions(workspace.model)
        found["unsupported"] = inspection.unsupported(workspace)
    return found


@accepts(first=MODEL_OR_PATH, second=MODEL_OR_PATH)
def diff(first: ModelSource, second: ModelSource) -> dict[str, Any]:
    """What differs between two models. Nodes are matched by structure, and not by name."""
    return differences(_opened(first), _opened(second))


@accepts(
    first=MODEL_OR_PATH,
    second=MODEL_OR_PATH,
    threads=COUNT,
    seconds=AMOUNT,
    **{name: _INPUTS[name] for name in ("runtime", "runtime_options", "feeds", "dims", "prompts")},
)
def bench(
    first: ModelSource,
    second: ModelSource,
    *,
    runtime: str | None = None,
    runtime_options: Mapping[str, str] | None = None,
    feeds: Feeds = (),
    dims: Mapping[str, int] | None = None,
    prompts: FilePath | Sequence[str] | None = None,
    threads: int = 1,
    seconds: float = 3.0,
) -> dict[str, Any]:
    """The second model's time over the first's, from runs that alternate for about `seconds`.

    The inputs are the first of `feeds`, or else generated. With 0 `threads`, the runtime chooses.
    Two folders generate text, from `prompts`; their `dims` are `context` and `tokens`.
    """
    catalog = catalog_of(default_registry())
    backend = catalog.backend(runtime, runtime_options)
    if folders.is_folder(first):
        options = {"prompts": prompts, "samples": feeds, "dims": dims, "threads": threads or None}
        found = folders.bench_folders(first, second, catalog, backend, options, seconds)
        return found | {"runtime": str(backend), "threads": threads}
    folders.refuse_prompts(prompts)
    workspaces, given = (_opened(first), _opened(second)), Samples(feeds)
    makers = [FeedMaker(workspaces[0], dims or {}, seed=0), FeedMaker(workspaces[1], {}, seed=0)]
    # One model may be the other with some sizes pinned, and then takes fewer inputs.
    is_second_narrower = not (dims or given) and len(makers[1].sizes.axes) < len(
        makers[0].sizes.axes
    )
    with contextlib.ExitStack() as stack:
        try:
            a, b = (
                stack.enter_context(
                    Session(
                        runnable(w.model, w.operators, backend), backend, threads=threads or None
                    )
                )
                for w in workspaces
            )
            maker, session = (makers[1], b) if is_second_narrower else (makers[0], a)
            feed = maker.completed(given[0]) if given else timing.accepted_feed(maker, session)
            either = timing.under_both_names(feed, *(w.model for w in workspaces))
            found = timing.paired_times(a, b, either, seconds)
        except (RuntimeFailure, CannotCheck) as error:
            raise UsageError(f"cannot time the models in {backend}: {error}") from None
    shapes = {name: list(np.shape(data)) for name, data in feed.items()}
    found["placements"] = [dataclasses.asdict(each.placement) for each in (a, b)]
    return found | {"runtime": str(backend), "threads": threads, "inputs": shapes}
