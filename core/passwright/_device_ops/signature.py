"""What a kernel's parameters are, and how they lie in a node of the kernel."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._device_ops.layouts import Layout, layout_of
from passwright._ir.const import Const
from passwright._support import attributes
from passwright._support.errors import UsageError

Attrs = dict[str, Any]
"""The attributes that `**name` in a pattern stands for."""

QUANTIZED = "quantized"  # an attribute: the scale and zero point of each tensor follow the inputs


class Input(NamedTuple):
    name: str
    is_constant: bool
    layout: Layout | None
    is_optional: bool


class Signature:
    """Tensors become the node's inputs, in order, and all other parameters its attributes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.label = f"kernel {function.__name__}"
        types = attributes.annotations_of(self.label, function)
        self.inputs: list[Input] = []
        self.numbers: dict[str, Any] = {}  # each with its annotation
        self.dictionaries: list[str] = []
        for name in inspect.signature(function).parameters:
            if name not in types:
                raise UsageError(f"{self.label}: annotate {name!r}, as with NHWC, Value or Const")
            kind, *others = attributes.alternatives(types[name])
            if kind in (ir.Value, Const):
                is_optional = type(None) in others
                self.inputs.append(Input(name, kind is Const, layout_of(types[name]), is_optional))
            elif dict in (kind, typing.get_origin(kind)):
                self.dictionaries.append(name)
            else:
                self.numbers[name] = types[name]
        returned = types.get("return")
        results = typing.get_args(returned) if typing.get_origin(returned) is tuple else [returned]
        self.results = [layout_of(each) for each in results]

    @property
    def names(self) -> list[str]:
        return [*(each.name for each in self.inputs), *self.numbers, *self.dictionaries]

    def flattened(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The node's attributes. Those of several dictionaries get their names as prefixes."""
        found = {name: arguments[name] for name in self.numbers}
        for name in self.dictionaries:
            found |= {self._prefix(name) + key: v for key, v in (arguments[name] or {}).items()}
        return found

    def unflattened(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Undo `flattened`."""
        found = {name: attrs.get(name) for name in self.numbers}
        for name in self.dictionaries:
            prefix = self._prefix(name)
            own = (key for key in attrs if key.startswith(prefix) and key not in self.numbers)
            found[name] = {key.removeprefix(prefix): attrs[key] for key in own}
        return found

    def _prefix(self, dictionary: str) -> str:
        return f"{dictionary}_" if len(self.dictionaries) > 1 else ""
