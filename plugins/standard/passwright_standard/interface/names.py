"""The names by which users pick values and dimensions."""

import difflib
from collections.abc import Collection, Mapping

import onnx_ir as ir

from passwright import Context, Dim, UsageError, Value, some_of

_MAX_SUGGESTIONS = 3
_MIN_PART = 3  # letters, for one name to suggest another that contains it


def values_of(graph: ir.Graph) -> dict[str, Value]:
    results = (value for node in graph for value in node.outputs)
    return {v.name: v for v in (*graph.inputs, *graph.initializers.values(), *results) if v.name}


def inputs_of(graph: ir.Graph, context: Context) -> dict[str, Value]:
    """The inputs that a caller can feed."""
    return {value.name or "": value for value in graph.inputs if not context.const(value)}


def find_input(name: str, inputs: Mapping[str, Value]) -> Value:
    """The input of this name. The empty name stands for the only one that has no default."""
    if name in inputs:
        return inputs[name]
    all_names = some_of([repr(each) for each in inputs]) or "none"
    if name:
        hint = suggestion(name, inputs) or f"; it has {all_names}"
        raise UsageError(f"the model has no input {name!r}{hint}")
    required = [value for value in inputs.values() if not value.is_initializer()]
    if len(required) != 1:
        raise UsageError(
            f"say which input is meant, as in NAME:...; the model has {len(required)} "
            f"that must be fed, and its inputs are {all_names}"
        )
    return required[0]


def dim_name(dim: int | ir.SymbolicDim) -> str | None:
    """The name of a dynamic dimension, unless it only says that the size is unknown."""
    return None if isinstance(dim, int) or dim.value in ("", "?", "-1") else dim.value


def shared_dim_names(graph: ir.Graph, context: Context) -> dict[Dim, str]:
    """The sizes of the inputs whose names mean one size wherever they occur.

    The analysis calls such a size by its name, and does not so call a placeholder such as "None".
    """
    return {
        size: str(size)
        for value in graph.inputs
        for size, declared in zip(context.fact(value).shape or (), value.shape or ())
        if dim_name(declared) == str(size)
    }


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about a name that is not `known`: names that contain or resemble it."""
    wanted = name.lower()

    def overlaps(other: str) -> bool:
        shorter, longer = sorted((wanted, other.lower()), key=len)
        return shorter == longer or (len(shorter) >= _MIN_PART and shorter in longer)

    overlapping = sorted(filter(overlaps, known), key=lambda each: abs(len(each) - len(name)))
    near = dict.fromkeys([*overlapping, *difflib.get_close_matches(name, known)])
    shown = [repr(each) for each in near][:_MAX_SUGGESTIONS]
    return f"; did you mean {' or '.join(shown)}?" if shown else ""


def no_such_value(name: str, known: Collection[str], model: ir.Model) -> UsageError:
    if node := next((node for node in model.graph if node.name == name), None):
        hint = f"; that is a node, whose result is {node.outputs[0].name!r}"
    else:
        outputs = some_of([repr(value.name) for value in model.graph.outputs])
        hint = suggestion(name, known) or f"; its outputs are {outputs}"
    return UsageError(f"the model has no value {name!r}{hint}")
