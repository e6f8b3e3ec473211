"""What the three stand-ins have in common."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir

from passwright._io.loading import as_model
from passwright._support.errors import UsageError, brief

Model = onnx.ModelProto | str | os.PathLike[str]
VERSION = importlib.metadata.version("passwright")


def opened(function: str, model: Model) -> ir.Model:
    if not isinstance(model, onnx.ModelProto | str | os.PathLike):
        raise UsageError(f"{function} takes a ModelProto or a path, not {brief(model)}")
    return as_model(model)


def refuse_others(function: str, given: Mapping[str, Any], harmless: Mapping[str, Any]) -> None:
    """An argument asks for nothing if it is None or False, or one of its `harmless` values."""
    for name, value in given.items():
        allowed = harmless.get(name, ())
        if allowed is not Any and value not in (allowed or (None, False)):
            raise UsageError(f"Passwright's {function} cannot honour {name}={value!r}")
