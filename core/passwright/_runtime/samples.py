"""Inputs that a user has given, each read when it is needed."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from passwright._runtime.runtime import Feed
from passwright._support.errors import UsageError, brief, cause_of

FeedSource = Feed | str | os.PathLike[str]


class Samples(Sequence[Feed]):
    """From a folder of `.npz` files, one file, one dictionary, or any iterable of these."""

    def __init__(self, given: FeedSource | Iterable[FeedSource] = ()) -> None:
        sources = [given] if isinstance(given, Mapping | str | os.PathLike) else given
        self._sources: list[Feed | Path] = []
        for source in sources:
            if isinstance(source, Mapping):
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
        return _read(source) if isinstance(source, Path) else source


class DeferredSamples(Samples):
    """Samples that are made only if something asks for them."""

    def __init__(self, make: Callable[[], Iterable[Feed]]) -> None:
        self._make = make

    @functools.cached_property
    def _sources(self) -> list[Feed | Path]:  # type: ignore[override]
        return list(self._make())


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
