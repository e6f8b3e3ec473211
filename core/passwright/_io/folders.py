"""Listing a folder of models, and writing another whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from passwright._io import neighbours
from passwright._io.scratch import scratch_files
from passwright._support.errors import UsageError, cause_of, some_of

_NOT_CONTENT = (".git", ".cache")  # where git and Hugging Face's client describe the source folder


def files_in(folder: Path, *, without: Path | None = None) -> list[str]:
    """The path of each file within the folder. Links are followed, as in a Hugging Face cache."""
    names = []
    pending = [folder]
    try:
        while pending:
            for path in pending.pop().iterdir():
                if path.name.startswith(neighbours.SCRATCH_PREFIX) or path.name in _NOT_CONTENT:
                    continue
                if path.is_file():
                    names.append(path.relative_to(folder).as_posix())
                elif not path.is_dir():
                    raise UsageError(f"{path}: it is a broken link, or not a regular file")
                elif any(path.samefile(above) for above in path.absolute().parents):
                    raise UsageError(f"{path}: it is a link to a folder above it")
                elif path.resolve() != without:
                    pending.append(path)
    except OSError as error:
        raise UsageError(f"{error.filename}: {cause_of(error)}") from None
    return sorted(names)


def is_model_name(name: str) -> bool:
    # macOS leaves a hidden "._NAME.onnx" beside each file on foreign disks.
    return name.lower().endswith(".onnx") and not Path(name).name.startswith(".")


def check_destination(target: Path, names: Collection[str], inputs: Collection[Path]) -> None:
    """`target` may exist only if the result replaces all that it holds, and no input lies there."""
    if not target.exists():
        if target.suffix == ".onnx":
            raise _refusal(target, "a folder's result is a folder, and this names a file")
        return
    if not target.is_dir():
        raise _refusal(target, "a folder's result is a folder, and this is a file")
    if held := next((path for path in inputs if path.is_relative_to(target)), None):
        raise _refusal(target, f"it holds the input {held}; give another folder")
    if os.path.ismount(target) or Path.cwd().is_relative_to(target):
        raise _refusal(target, "it is in use, and cannot be replaced whole; give a folder in it")
    present = [path for path in target.rglob("*") if path.is_symlink() or not path.is_dir()]
    models = {path for path in present if is_model_name(path.name)}
    weights = {
        data for folder in {m.parent for m in models} for data in neighbours.data_files(folder)
    }
    replaced = weights | {target / name for name in names}
    if others := sorted(str(path.relative_to(target)) for path in set(present) - replaced):
        raise _refusal(target, f"it holds other files ({some_of(others)}); give a new folder")


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden folder to fill. It takes the place of `target` if the block ends well."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_files(target.parent) as scratch:
            staging = scratch(".folder.tmp")
            staging.mkdir()
            yield staging
            _replace(staging, target)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise _refusal(target, f"{cause_of(error)}{place}") from None


def _replace(new: Path, target: Path) -> None:
    if not target.exists():
        new.rename(target)
        return
    shutil.copymode(target, new)
    # The name is a visible one, since a run that is killed here leaves the earlier result under it.
    earlier = target.rename(target.with_name(f"{target.name}.earlier-{secrets.token_hex(4)}"))
    try:
        new.rename(target)
    except BaseException:
        earlier.rename(target)
        raise
    shutil.rmtree(earlier, ignore_errors=True)


def _refusal(target: Path, cause: str) -> UsageError:
    return UsageError(f"cannot write {target}: {cause}")
