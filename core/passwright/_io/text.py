"""ONNX's text formats, chosen by a file's extension."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

import onnx
import onnx.parser
import onnx.printer
from google.protobuf import json_format, text_format

from passwright._support.errors import ModelError, one_line

_MAX_BRACKETS = 200  # the parsers recurse, and ONNX's own does so on the C stack
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|([{(\[])|([})\]])')


def format_of(path: Path) -> str | None:
    """The name of the text format that the extension stands for, if any."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def parse(text: str, name: str) -> onnx.ModelProto:
    steps = (bool(opens) - bool(closes) for opens, closes in _BRACKETS.findall(text))
    if max(itertools.accumulate(steps), default=0) > _MAX_BRACKETS:
        raise ModelError(f"brackets nest deeper than the limit of {_MAX_BRACKETS}")
    try:
        if name == "onnxtxt":
            return onnx.parser.parse_model(text)
        return onnx.load_model_from_string(text, name)
    except onnx.parser.ParseError as error:
        [reason] = error.args
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ModelError(f"not valid ONNX text: {' '.join(reason.split())[:300]}") from None
    except (text_format.Error, json_format.Error, ValueError, IndexError, RuntimeError) as error:
        raise ModelError(f"not a valid {name} model: {one_line(error)}") from None


def render(model: onnx.ModelProto, name: str) -> bytes:
    if name != "onnxtxt":
        return bytes(onnx.serialization.registry.get(name).serialize_proto(model))
    text = onnx.printer.to_text(model)
    # ONNX's printer skips what its syntax lacks, so the text is read back before it is trusted.
    try:
        faithful = _meaning(parse(text, name)) == _meaning(model)
    except ModelError:
        faithful = False
    if not faithful:
        raise ModelError("ONNX's text syntax cannot hold this model exactly; use .textproto")
    return text.encode()


def _meaning(model: onnx.ModelProto) -> list[object]:
    """The numbers in a model, whichever fields they are stored in."""
    found: list[object] = []
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for body in bodies:
        tensors = []
        if isinstance(body, onnx.GraphProto):
            tensors = sorted(body.initializer, key=lambda tensor: tensor.name)
            found.append(len(body.sparse_initializer))
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            bodies += [attribute.g] if attribute.HasField("g") else attribute.graphs
            tensors += [attribute.t] if attribute.HasField("t") else attribute.tensors
            found.append((attribute.type, repr(attribute.f), repr(list(attribute.floats))))
        for array in map(onnx.numpy_helper.to_array, tensors):
            found.append(array.tolist() if array.dtype == object else array.tobytes())
    return found
