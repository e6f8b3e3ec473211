"""One form of each operator whatever the opset: the newest, where parameters are inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import detached
from passwright._ir.editor import Editor
from passwright._ir.traits import Trait, operators_with
from passwright._support.errors import suggest

OLDEST_OPSET = 7  # earlier ones broadcast by other rules, and are left alone
# And so are later ones, in which any operator may mean something new.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())

REDUCTIONS = frozenset(operators_with(Trait.REDUCES))
# Before opset 13 these work on all axes from `axis` on.
SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "Hardmax"})
COMMUTATIVE = frozenset(operators_with(Trait.COMMUTATIVE))
RANDOM = frozenset(operators_with(Trait.RANDOM))

# The opset from which these attributes are inputs, in this order after the first input.
MOVED: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    "ReduceSum": (13, ("axes",)),
    "Squeeze": (13, ("axes",)),
    "Unsqueeze": (13, ("axes",)),
    "Split": (13, ("split",)),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "Clip": (11, ("min", "max")),
    "Slice": (10, ("starts", "ends", "axes")),
    "TopK": (10, ("k",)),
}


def moved_attributes(op: str, opset: int) -> tuple[str, ...]:
    """The names under which `opset` still has the later inputs of `op` as attributes."""
    since, names = MOVED.get(op, (0, ()))
    return names if opset < since else ()


@functools.cache
def schema_of(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    if not domain and not OLDEST_OPSET <= version <= NEWEST_OPSET:
        return None
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


@functools.cache
def defaults_of(domain: str, op_type: str, version: int) -> dict[str, Any]:
    """Defaults at `version`. An attribute that came later behaves as its default says."""
    found = {}
    for schema in (schema_of(domain, op_type, NEWEST_OPSET), schema_of(domain, op_type, version)):
        for name, attribute in schema.attributes.items() if schema else ():
            if attribute.default_value.type:
                found[name] = plain(ir.serde.deserialize_attribute(attribute.default_value))
    return found


def suggest_operator(name: str) -> str:
    return suggest(name, {schema.name for schema in onnx.defs.get_all_schemas()})


def plain(attr: ir.Attr) -> Any:
    return list(attr.value) if isinstance(attr.value, tuple) else attr.value


class CanonicalOp(NamedTuple):
    """A node, seen in the newest form of its operator."""

    node: ir.Node
    op: str  # with the domain, unless that is the default one
    opset: int  # of the node's domain
    inputs: tuple[ir.Value | None, ...]
    given: dict[str, Any]
    defaults: dict[str, Any]

    def attr(self, name: str) -> Any:
        return self.given[name] if name in self.given else self.defaults.get(name)


class CanonicalOps:
    """Gives nodes their form, or None if their meaning is not fixed or not known."""

    def __init__(
        self, editor: Editor, custom_defaults: Callable[[ir.Node, int], dict[str, Any] | None]
    ) -> None:
        self._editor = editor
        self._custom_defaults = custom_defaults
        self._cache: dict[ir.Node, tuple[object, CanonicalOp | None]] = {}
        self._settings: dict[object, ir.Value] = {}

    def of(self, node: ir.Node, graph: ir.Graph | None = None) -> CanonicalOp | None:
        """`graph` is for a node that is not in one yet."""
        cached = self._cache.get(node)
        if cached is None or cached[0] is not node.inputs:
            graph = walk.graph_of(node) if graph is None else graph
            cached = self._cache[node] = node.inputs, self._form(node, graph)
        return cached[1]

    def _form(self, node: ir.Node, graph: ir.Graph) -> CanonicalOp | None:
        # A node that is still being built brings the version that it will import.
        own = node.version if node.graph is None else None
        opset = own or self._editor.opsets(graph).get(node.domain, node.version or 0)
        if not node.domain and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            return None
        given = {}
        for name, attr in node.attributes.data.items():
            if attr.is_ref():
                return None
            given[name] = plain(attr)
        op, inputs = walk.operator_name(node), list(node.inputs)
        if names := moved_attributes(op, opset):
            inputs[1:] = [self._setting(given.pop(name, None), op) for name in names]
        while inputs and inputs[-1] is None:
            inputs.pop()
        defaults = self._custom_defaults(node, opset) if node.domain else None
        if defaults is None:
            defaults = defaults_of(node.domain, node.op_type, opset)
        return CanonicalOp(node, op, opset, tuple(inputs), given, defaults)

    def _setting(self, setting: Any, op: str) -> ir.Value | None:
        if setting is None:
            return None
        key = (repr(setting), op == "TopK")
        if key not in self._settings:
            dtype = np.float32 if isinstance(setting, float) else np.int64
            array = np.array([setting] if op == "TopK" else setting, dtype)
            self._settings[key] = detached(ir.Tensor(array))
        return self._settings[key]
