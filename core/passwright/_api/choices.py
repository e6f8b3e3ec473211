"""The command line's choices, as keywords."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from passwright._api.keywords import CHOOSING
from passwright._pipeline import pipeline_file
from passwright._pipeline.pipeline import Pipeline
from passwright._pipeline.selection import choose
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import PassRegistry
from passwright._support.argument_checks import accepts
from passwright._support.errors import UsageError, cause_of

Names = str | Iterable[str]


def names_in(given: Names) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [name.strip() for name in names if name.strip()]


@accepts(**CHOOSING)
def build_pipeline(
    *,
    target: Names = (),
    passes: Names | None = None,
    add: Names = (),
    skip: Names = (),
    settings: Mapping[str, Any] | None = None,
    pipeline: Pipeline | str | os.PathLike[str] | None = None,
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    pin: Mapping[str, int] | None = None,
    inputs: Names = (),
    outputs: Names = (),
    keep: Names = (),
    float16: bool = False,
    registry: PassRegistry | None = None,
) -> Pipeline:
    """The default pipeline, or `passes`, or `pipeline` (an object or a file), with these changes.

    `settings` maps `"pass.attribute"` to a value. The other keywords are the flags of
    `passwright optimize`.
    """
    if registry is None:
        registry = pipeline._registry if isinstance(pipeline, Pipeline) else default_registry()
    if passes is not None and pipeline is not None:
        raise UsageError("give a list of passes or a pipeline, not both")
    shorthands = {
        "cut_graph.inputs": names_in(inputs),
        "cut_graph.outputs": names_in(outputs),
        "keep_values.names": names_in(keep),
        "pin_shapes.shapes": {name: list(map(int, s)) for name, s in (input_shapes or {}).items()},
        "pin_shapes.dims": {name: int(size) for name, size in (pin or {}).items()},
    }
    implied: dict[str, Any] = {key: value for key, value in shorthands.items() if value}
    added = [*names_in(passes or ()), *names_in(add), *(key.partition(".")[0] for key in implied)]
    targets = names_in(target)
    if opset is not None:
        implied["convert_opset.version"] = int(opset)
        targets.append("opset")
    if float16:
        added.append("convert_to_float16")
    start: Pipeline | str | None = "default" if passes is None else None
    if pipeline is not None:
        start = pipeline if isinstance(pipeline, Pipeline) else _read(Path(pipeline), registry)
    return choose(
        registry,
        start,
        targets=targets,
        add=added,
        skip=names_in(skip),
        settings=implied | dict(settings or {}),
    )


def _read(path: Path, registry: PassRegistry) -> Pipeline:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Pipeline.from_toml(file.read(pipeline_file.MAX_LENGTH + 1), registry=registry)
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error)}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
