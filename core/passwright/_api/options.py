"""Each option of `optimize`, declared once for Python, for its checks, and for the command line."""

import dataclasses
import functools
import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from passwright._api import value_parsing as parse
from passwright._passes.instrument import Instrument
from passwright._pipeline.execution import FEEDS, INSTRUMENTS
from passwright._pipeline.pipeline import Pipeline
from passwright._plugins.registry import PassRegistry
from passwright._runtime.samples import FeedSource
from passwright._support.argument_checks import AMOUNT, COUNT, FLAG, PATH, Count, Kind

Names = str | Iterable[str]
FilePath = str | os.PathLike[str]
Feeds = FeedSource | Iterable[FeedSource]


@dataclasses.dataclass(frozen=True)
class Option:
    kind: Kind
    usage: str = ""  # the flag and its placeholder; none if only Python has the option
    help: str = ""
    parse: Callable[[list[str]], Any] = parse.last  # from the texts that the flag was given
    sets: str = ""  # the setting that the option stands for, which also adds its pass
    adds: str = ""  # the pass that a switch adds


_NAMES = Kind("names", str | list[str])
_PASSES = _NAMES._replace(words="names (a Pipeline takes passes themselves)")
_SIZES = Kind("a dictionary of sizes by name", dict[str, Count])
_TEXTS = Kind("a dictionary of names", dict[str, str])


def _names(usage: str, help: str, kind: Kind = _NAMES, sets: str = "") -> Option:
    return Option(kind, usage, help, ",".join, sets)


class PassOptions(TypedDict, total=False):
    """choosing passes"""

    target: Annotated[Names, _names("--target NAME", "add a pack's target, such as ort")]
    passes: Annotated[
        Names | None, _names("--passes A,B", "run these instead of the default passes", _PASSES)
    ]
    add: Annotated[Names, _names("--add A,B", "run these as well", _PASSES)]
    skip: Annotated[Names, _names("--skip A,B", "leave these out")]
    settings: Annotated[
        Mapping[str, Any] | None,
        Option(
            Kind('a dictionary by "pass.attribute"', (Mapping,)),
            "--set PASS.ATTR=VALUE",
            "set an attribute (see 'passwright show PASS')",
            parse.settings,
        ),
    ]
    pipeline: Annotated[
        Pipeline | FilePath | None,
        Option(
            Kind("a Pipeline or a path", (Pipeline, str, os.PathLike)),
            "--pipeline FILE",
            "start from a pipeline file",
        ),
    ]
    registry: Annotated[PassRegistry | None, Option(Kind("a PassRegistry", (PassRegistry,)))]


class DeploymentOptions(TypedDict, total=False):
    """deployment"""

    avoid: Annotated[Names, _names("--avoid A,B", "replace these operators by others, or fail")]
    opset: Annotated[
        int | None, Option(COUNT, "--opset N", "raise or lower the opset", parse.whole_number)
    ]
    input_shapes: Annotated[
        Mapping[str, Sequence[int]] | None,
        Option(
            Kind("a dictionary of shapes by input", dict[str, list[int]]),
            "--input-shape X:1,3,224,224",
            "fix an input's shape; -1 leaves a size as it is",
            parse.shapes,
            sets="pin_shapes.shapes",
        ),
    ]
    pin: Annotated[
        Mapping[str, int] | None,
        Option(_SIZES, "--pin DIM=N", "fix a named dimension", parse.sizes, sets="pin_shapes.dims"),
    ]
    dynamic: Annotated[
        Mapping[str, str] | None,
        Option(
            _TEXTS,
            "--dynamic X:0=batch",
            "make a fixed size dynamic",
            functools.partial(parse.assignments, example="x:0=batch"),
            sets="make_dynamic.axes",
        ),
    ]
    inputs: Annotated[
        Names, _names("--inputs A,B", "start the model at these values", sets="cut_graph.inputs")
    ]
    outputs: Annotated[
        Names, _names("--outputs A,B", "end the model at these values", sets="cut_graph.outputs")
    ]
    keep: Annotated[
        Names, _names("--keep NAME", "keep an inner value and its name", sets="keep_values.names")
    ]
    rename: Annotated[
        Mapping[str, str] | None,
        Option(
            _TEXTS,
            "--rename OLD=NEW",
            "rename an input, an output or an inner value",
            parse.assignments,
            sets="rename_values.names",
        ),
    ]
    float16: Annotated[
        bool, Option(FLAG, "--float16", "store and compute in float16", adds="convert_to_float16")
    ]
    float32: Annotated[
        bool, Option(FLAG, "--float32", "store and compute in float32", adds="convert_to_float32")
    ]


class PipelineOptions(PassOptions, DeploymentOptions, total=False):
    pass


class VerifyOptions(TypedDict, total=False):
    """running the model"""

    runtime: Annotated[
        str | None,
        Option(
            Kind("a name", str),
            "--runtime NAME[:DEVICE]",
            "run the result there (default: the target's, or onnxruntime)",
        ),
    ]
    runtime_options: Annotated[
        Mapping[str, str] | None,
        Option(
            Kind("a dictionary of texts", dict[str, str]),
            "--runtime-option KEY=VALUE",
            "an option of the runtime or its provider, or library=FILE for custom operators",
            parse.key_values,
        ),
    ]
    samples: Annotated[
        Feeds, Option(FEEDS, "--samples DIR", "real inputs, as .npz files, also for passes", list)
    ]
    feeds: Annotated[
        Feeds, Option(FEEDS, "--feed FILE.npz", "inputs to use instead of generated ones", list)
    ]
    dims: Annotated[
        Mapping[str, int] | None,
        Option(_SIZES, "--dim DIM=N", "the size of a dimension in generated inputs", parse.sizes),
    ]
    rtol: Annotated[
        float | None,
        Option(AMOUNT, "--rtol R", "relative tolerance (default: by type)", parse.number),
    ]
    atol: Annotated[
        float | None, Option(AMOUNT, "--atol A", "absolute tolerance (default: 0)", parse.number)
    ]
    seed: Annotated[
        int, Option(COUNT, "--seed N", "of the generated inputs (default: 0)", parse.whole_number)
    ]


class RunOptions(TypedDict, total=False):
    """checking and watching"""

    verify: Annotated[bool, Option(FLAG, "--verify", "compare the outputs with the original's")]
    report: Annotated[
        FilePath | None, Option(PATH, "--report FILE", "write what was done, as .json or .html")
    ]
    check_each: Annotated[bool, Option(FLAG, "--check-each", "validate after every pass")]
    dump_dir: Annotated[
        FilePath | None, Option(PATH, "--dump-dir DIR", "write the model after each change")
    ]
    instruments: Annotated[Sequence[Instrument], Option(INSTRUMENTS)]
    graph_attrs: Annotated[Mapping[str, Any], Option(Kind("a dictionary by name", (Mapping,)))]


class OptimizeOptions(PipelineOptions, VerifyOptions, RunOptions, total=False):
    pass


class FolderOptions(TypedDict, total=False):
    """folders of models that generate text"""

    prompts: Annotated[
        FilePath | Sequence[str],
        Option(
            Kind("a file's path, or a list of prompts", (str, os.PathLike, list, tuple)),
            "--prompts FILE",
            "texts to start from, one to a line",
        ),
    ]


class FolderVerifyOptions(VerifyOptions, FolderOptions, total=False):
    pass


class FileOptions(OptimizeOptions, FolderOptions, total=False):
    external_data: Annotated[
        bool | None, Option(FLAG, "--external-data", "write the weights to a file of their own")
    ]


def options_of(group: type) -> dict[str, Option]:
    hints = typing.get_type_hints(group, include_extras=True)
    return {name: typing.get_args(hint)[1] for name, hint in hints.items()}


def kinds_of(group: type) -> dict[str, Kind]:
    return {name: option.kind for name, option in options_of(group).items()}


def only(group: type, options: Mapping[str, Any]) -> Any:
    """Those of `options` that belong to a group."""
    return {name: value for name, value in options.items() if name in group.__annotations__}
