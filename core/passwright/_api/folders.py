"""Opening a folder of models, and comparing or timing two folders."""

from __future__ import annotations

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from passwright._io import folders
from passwright._io.loading import load
from passwright._io.prompts import read_prompts
from passwright._plugins.catalog import Catalog
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import RuntimeFailure
from passwright._runtime.samples import Samples
from passwright._support.errors import UsageError
from passwright._verify.folders import Folder, Generated, Generation
from passwright._verify.verification import Verification

_NEW_TOKENS = 32


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def refuse_prompts(prompts: object) -> None:
    if prompts is not None:
        raise UsageError("prompts need a tokenizer, so give the model's folder and not its file")


def open_folder(
    path: Path,
    files: Sequence[str],
    catalog: Catalog,
    backend: Backend,
    options: Mapping[str, Any],
    progress: Callable[[str], None] = lambda message: None,
) -> Folder:
    models = {name: load(path / name) for name in files if folders.is_model_name(name)}
    if not models:
        raise UsageError(f"{path}: the folder has no .onnx files")
    prompts = options.get("prompts") or ()
    if isinstance(prompts, str | os.PathLike):
        prompts = read_prompts(Path(prompts))
    elif not all(isinstance(each, str) for each in prompts):
        raise UsageError("each prompt must be a string")
    samples, threads = Samples(options.get("samples", ())), options.get("threads")
    operators = catalog.operators()
    return Folder(path, models, list(prompts), samples, progress, backend, operators, threads)


def generation_of(folder: Folder, catalog: Catalog) -> Generation | None:
    """What the first pack that knows the folder's conventions makes of it."""
    readings = (pack.read_folder(folder=folder) for pack in catalog.packs)
    return next((each for each in readings if each is not None), None)


def _generating(
    source: Any, catalog: Catalog, backend: Backend, options: Mapping[str, Any]
) -> tuple[Folder, Generation]:
    if not is_folder(source):
        raise UsageError("give two models or two folders")
    folder = open_folder(Path(source), folders.files_in(Path(source)), catalog, backend, options)
    generation = generation_of(folder, catalog)
    if generation is None:
        raise UsageError(f"{source}: no pack knows how its models are run; name a model in it")
    return folder, generation


def verify_folders(
    first: Any, second: Any, catalog: Catalog, backend: Backend, options: Mapping[str, Any]
) -> Verification:
    if unfit := options.keys() & {"feeds", "dims", "rtol", "atol", "seed"}:
        raise UsageError(f"{min(unfit)} does not apply to a folder that generates text")
    (_, original), (other, _) = (
        _generating(each, catalog, backend, options) for each in (first, second)
    )
    if missing := [name for name in original.names if name not in other.models]:
        return Verification("different", f"{second} has no {missing[0]}")
    with contextlib.closing(original):
        return original.verify(other.models, 0.0)


def bench_folders(
    first: Any,
    second: Any,
    catalog: Catalog,
    backend: Backend,
    options: Mapping[str, Any],
    seconds: float,
) -> dict[str, Any]:
    """The two folders generate in turn, so that the machine's drift falls on both alike."""
    sizes = dict(options.get("dims") or {})
    context, tokens = sizes.pop("context", None), sizes.pop("tokens", _NEW_TOKENS)
    if sizes or context == 0 or tokens < 2:
        raise UsageError("a folder's dimensions are context (from 1) and tokens (from 2)")
    sides = [_generating(each, catalog, backend, options)[1] for each in (first, second)]
    runs: list[list[Generated]] = [[], []]
    with contextlib.closing(sides[0]), contextlib.closing(sides[1]):
        try:
            for side in sides:  # loads and warms up
                side.generate(context, 2)
            deadline = time.perf_counter() + seconds
            while not runs[0] or time.perf_counter() < deadline:
                for index in (0, 1, 1, 0):
                    runs[index].append(sides[index].generate(context, tokens))
        except RuntimeFailure as error:
            raise UsageError(f"cannot time the folders in {backend}: {error}") from None
    steps = [statistics.median(s for run in side for s in run.seconds[1:]) for side in runs]
    return {
        "ratio": steps[1] / steps[0],
        "tokens_per_second": [1 / each for each in steps],
        "first_token_seconds": [statistics.median(run.seconds[0] for run in side) for side in runs],
        "texts": [side[0].text for side in runs],
        "context": runs[0][0].prompt_tokens,
        "rounds": len(runs[0]),
    }
