"""Hidden files beside an output. Those that a killed run leaves are removed by the next."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from passwright._io import neighbours
from passwright._io.neighbours import SCRATCH_PREFIX
from passwright._tensors.source import release

_NAME = re.compile(rf"({re.escape(SCRATCH_PREFIX)}[0-9a-f]{{8}})\.(lock|(\d+\.)?data|(\w+\.)?tmp)")


@contextlib.contextmanager
def scratch_files(folder: Path) -> Iterator[Callable[[str], Path]]:
    """Gives a function from a suffix to a path. A locked file shows that the run is alive."""
    _remove_leftovers(folder)
    try:
        with _new_lock(folder) as lock:
            yield lambda suffix: Path(lock.name).with_suffix(suffix)
    finally:
        _remove_leftovers(folder)


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Wait until no other run is renaming files in the folder."""
    if sys.platform == "win32":  # which cannot lock a folder
        yield
        return
    import fcntl

    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # some network file systems have no locks at all
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _new_lock(folder: Path) -> BinaryIO:
    while True:
        path = folder / f"{SCRATCH_PREFIX}{secrets.token_hex(4)}.lock"
        file = path.open("xb")
        # Another run may take it for a leftover in the moment before it is locked.
        if _try_to_lock(file) and path.exists():
            return file
        file.close()


def _try_to_lock(file: BinaryIO) -> bool:
    """False if another run has the lock. The system releases it when a process dies."""
    if sys.platform == "win32":
        return True  # there, a file that is open cannot be removed
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks at all
        return not isinstance(error, BlockingIOError)
    return True


def _has_ended(lock: Path) -> bool:
    """Removes the lock of a run that has ended."""
    with contextlib.suppress(FileNotFoundError):
        with lock.open("r+b") as file:
            if not _try_to_lock(file):
                return False
            with contextlib.suppress(PermissionError):  # Windows, while it is open
                lock.unlink()
        lock.unlink()
    return True


def _remove_leftovers(folder: Path) -> None:
    for path in list(folder.glob(f"{SCRATCH_PREFIX}*")):
        match = _NAME.fullmatch(path.name)
        with contextlib.suppress(OSError):  # not ours to remove, or removed meanwhile
            if not match or not _has_ended(folder / f"{match[1]}.lock"):
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            # A run that was killed between two renames has left its model with such a data file.
            elif path.suffix != ".data" or path not in neighbours.data_files(folder):
                release(path, path.unlink)
