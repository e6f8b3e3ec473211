"""Inputs that a user has given, each read when it is needed."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import onnx_ir as ir

from passwright._runtime.runtime import Feed
from passwright._support.errors import UsageError, brief, cause_of, suggest

FeedSource = Feed | str | os.PathLike[str]


class _Later(NamedTuple):
    read: Callable[[], Feed]
    label: str


_Source = Feed | Path | _Later


class Samples(Sequence[Feed]):
    """From a folder of `.npz` files, one file, one dictionary, or any iterable of these."""

    def __init__(self, given: FeedSource | Iterable[FeedSource | _Later] = ()) -> None:
        sources = [given] if isinstance(given, Mapping | str | os.PathLike) else given
        self._sources: list[_Source] = []
        for source in sources:
            if isinstance(source, Mapping | _Later):
                self._sources.append(source)
            elif isinstance(source, str | os.PathLike):
                self._sources += _files(Path(source))
            else:
                raise UsageError(
                    f"a sample is a dictionary of arrays or a path, not {brief(source)}"
                )

    @property
    def files(self) -> list[Path]:
        return [source for source in self._sources if isinstance(source, Path)]

    def label(self, index: int) -> str:
        source = self._sources[index]
        if isinstance(source, _Later):
            return source.label
        return str(source) if isinstance(source, Path) else f"feed {index + 1}"

    def __add__(self, other: Samples) -> Samples:
        return Samples([*self._sources, *other._sources])

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Feed]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Feed | Samples:
        if isinstance(index, slice):
            return Samples(self._sources[index])
        source = self._sources[index]
        if isinstance(source, _Later):
            return source.read()
        return _read(source) if isinstance(source, Path) else source


class DeferredSamples(Samples):
    """Samples that are made only if something asks for them."""

    def __init__(self, make: Callable[[], Iterable[Feed]]) -> None:
        self._make = make

    @functools.cached_property
    def _sources(self) -> list[_Source]:  # type: ignore[override]
        return list(self._make())


class MappedSamples(Samples):
    """Other samples, each changed by `function(feed, label)` when it is read."""

    def __init__(self, source: Samples, function: Callable[[Feed, str], Feed]) -> None:
        self._source, self._function = source, function

    @functools.cached_property
    def _sources(self) -> list[_Source]:  # type: ignore[override]
        def later(index: int) -> _Later:
            label = self._source.label(index)
            return _Later(lambda: self._function(self._source[index], label), label)

        return [later(index) for index in range(len(self._source))]


def check_names(feed: Feed, model: ir.Model, label: str) -> None:
    known = {value.name or "" for value in model.graph.inputs}
    for name in sorted(feed.keys() - known):
        raise UsageError(f"{label} has {name!r}, which is no input{suggest(name, known)}")


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path}: no such file or directory")
    if not path.is_dir():
        return [path]
    # macOS leaves a hidden "._NAME.npz" beside each file on foreign disks.
    found = [
        each
        for each in path.rglob("*.[nN][pP][zZ]")
        if not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]
    if not found:
        raise UsageError(f"{path}: the folder has no .npz files")
    return sorted(found)


def _read(path: Path) -> Feed:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return {name: archive[name].view() for name in archive}  # only an array has views
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error)}") from None
    except MemoryError:
        raise
    except Exception:  # zip, zlib and numpy's parser each have several errors for a damaged file
        wanted = "an .npz file of plain arrays, as numpy.savez writes"
        raise UsageError(f"{path}: damaged, or not {wanted}") from None
