"""Where a result may be written without the loss of any file."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from passwright._io import neighbours
from passwright._support.errors import UsageError

# Under these names, an ONNX file would be taken for something that it is not.
_OTHER_FORMATS = frozenset(
    {".ort", ".tflite", ".engine", ".trt", ".plan", ".mlmodel", ".mlpackage", ".mnn", ".xml"}
    | {".pt", ".pth", ".safetensors", ".gguf"}
)


def is_read_only(path: Path) -> bool:
    """A rename would replace such a file all the same. A link is replaced, and never written."""
    if path.is_symlink() or not path.exists():
        return False
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def checked(path: str | os.PathLike[str], inputs: Collection[Path] = ()) -> Path:
    """The entry for a new file, unless it is among the `inputs` or holds some model's weights."""
    typed, target = os.fspath(path), neighbours.entry(path)
    if typed == "-":
        raise _refusal(path, "give a file's name, since nothing is written to standard output")
    if target.is_dir() or typed.endswith(("/", os.sep)):
        raise _refusal(path, "it is a directory; give a file's name")
    if not target.parent.is_dir():
        raise _refusal(path, "its folder does not exist")
    if target in inputs:
        raise _refusal(path, "it holds the input model's weights, or is another input")
    if not target.exists():
        return target
    if not target.is_file():
        raise _refusal(path, "it is not a regular file")
    if is_read_only(target):
        raise _refusal(path, "it is read-only")
    if not neighbours.is_model(target) and (
        owner := neighbours.data_files(target.parent).get(target)
    ):
        raise _refusal(path, f"it holds the weights of {owner.name}")
    return target


def for_model(path: str | os.PathLike[str], inputs: Collection[Path] = ()) -> Path:
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise _refusal(path, f"Passwright writes ONNX, and {suffix} is another format")
    return checked(path, inputs)


def for_report(
    path: str | os.PathLike[str], inputs: Collection[Path] = (), model: Path | None = None
) -> Path:
    """`model` is the output that is about to be written."""
    target = neighbours.entry(path)
    # Neither may exist yet, so the file system cannot say whether it ignores case.
    is_output = model is not None and (
        str(target).casefold() == str(model).casefold() or _is_data_name(target, model)
    )
    if is_output or neighbours.is_model(target):
        raise UsageError(f"the report {os.fspath(path)} would overwrite a model")
    return checked(path, inputs)


def for_data(model: Path, inputs: Collection[Path] = ()) -> Path:
    """`MODEL.data`, or else `MODEL.1.data` and so on.

    A file that exists is replaced only if the model that is being replaced reads it, and no other
    is known to.
    """
    own = {_meant_by(path, model) for path in neighbours.data_files_of(model)} - {*inputs}
    if own:
        own -= neighbours.data_files(model.parent, ignoring=model).keys()
    for path in sorted(own):
        if _is_data_name(path, model) and path.is_file() and not is_read_only(path):
            return path
    names = (f"{model.name}.{n}.data" if n else f"{model.name}.data" for n in itertools.count())
    return next(path for path in map(model.with_name, names) if not os.path.lexists(path))


def _meant_by(data: Path, model: Path) -> Path:
    """A run that was killed has left its model with a hidden stand-in for the data file."""
    is_stand_in = data.name.startswith(neighbours.SCRATCH_PREFIX)
    return model.with_name(model.name + "".join(data.suffixes)) if is_stand_in else data


def _is_data_name(path: Path, model: Path) -> bool:
    pattern = rf"{re.escape(model.name)}(\.\d+)?\.data"
    return path.parent == model.parent and bool(re.fullmatch(pattern, path.name, re.IGNORECASE))


def _refusal(path: str | os.PathLike[str], cause: str) -> UsageError:
    return UsageError(f"cannot write {os.fspath(path)}: {cause}")
