"""How two models differ in their interfaces, operators, nodes and weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir.const import Const, as_const
from passwright._ir.traits import Trait, known_traits
from passwright._run.report import count_operators
from passwright._run.workspace import Workspace
from passwright._tools.inspection import described, named
from passwright._tools.pairing import Pairing, Side

_SHOWN_ELEMENTS = 8


def differences(first: Workspace, second: Workspace) -> dict[str, Any]:
    a, b = Side(first), Side(second)
    pairing = Pairing(a, b)
    paired = set(pairing.nodes.values())
    counts = [count_operators(each.model).operators for each in (first, second)]
    changes = {
        node: list(_changes(a, b, pairing, node)) for node in a.nodes if node in pairing.nodes
    }
    return {
        "interface": [*_interface(first, second), *_stored_and_returned(a, b, pairing)],
        "operators": {
            name: pair
            for name in sorted({*counts[0], *counts[1]})
            if len(set(pair := [each.get(name, 0) for each in counts])) > 1
        },
        "removed": [named(node) for node in a.nodes if node not in pairing.nodes],
        "added": [named(node) for node in b.nodes if node not in paired],
        "changed": [{**named(node), "changes": found} for node, found in changes.items() if found],
    }


def value_text(value: dict[str, Any]) -> str:
    return f"{value['name']}: {type_text(value)}"


def type_text(value: dict[str, Any]) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in value["shape"] or ())
    return f"{value['type'] or '?'}" + ("" if value["shape"] is None else f"[{sizes}]")


def _interface(first: Workspace, second: Workspace) -> Iterator[str]:
    for side in ("inputs", "outputs"):
        lists = [
            [
                value_text(described(w, v))
                for v in getattr(w.model.graph, side)
                if not (side == "inputs" and w.editor.const(v))
            ]
            for w in (first, second)
        ]
        for old, new in itertools.zip_longest(*lists, fillvalue="nothing"):
            if old != new:
                yield f"{side.removesuffix('s')} {old} became {new}"
    before, after = first.model.opset_imports, second.model.opset_imports
    for domain in sorted({*before, *after}):
        if before.get(domain) != after.get(domain):
            yield f"opset {domain or 'ai.onnx'} {before.get(domain)} became {after.get(domain)}"


def _stored_and_returned(first: Side, second: Side, pairing: Pairing) -> Iterator[str]:
    """The defaults of the inputs, and the sources of what the graph and the functions return."""
    for x in first.graph.inputs:
        if (y := pairing.values.get(x)) is None or first.const(x) or second.const(y):
            continue
        old, new = as_const(x, x.const_value), as_const(y, y.const_value)
        if old and new:
            yield from _weight_changes(first, second, old, new, f"the default of {x.name}")
        elif old or new:
            yield f"input {x.name} has {'lost its' if old else 'gained a'} default"
    for x, y in zip(first.graph.outputs, second.graph.outputs):
        old, new = first.const(x), second.const(y)
        if old and new:
            yield from _weight_changes(first, second, old, new, f"output {x.name}")
        elif x.name == y.name and _is_rewired(pairing, x, y):
            yield f"output {x.name} comes from another node"
    for key, function in first.functions.items():
        if key in second.functions:
            outputs = function.outputs, second.functions[key].outputs
            yield from _value_changes(first, second, pairing, *outputs, f"{function.name}'s output")


def _is_rewired(pairing: Pairing, x: ir.Value | None, y: ir.Value | None) -> bool:
    """Whether `y` is something other than what `x` has become. A node that went explains itself."""
    if x is None or y is None:
        return x is not y
    source = x.producer()
    if source in pairing.nodes:
        twin = pairing.nodes[source]
        is_elsewhere = y.producer() is not twin or x.index() != y.index()
        return is_elsewhere and (y.producer() is None or pairing.is_paired(y.producer()))
    return source is None and y.producer() is None and pairing.values.get(x, y) is not y


def _changes(first: Side, second: Side, pairing: Pairing, node: ir.Node) -> Iterator[str]:
    twin = pairing.nodes[node]
    old, new = first.contents[node], second.contents[twin]
    before, after = dict(old.attributes), dict(new.attributes)
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            values = [each.get(name, "the default") for each in (before, after)]
            yield f"{name} was {values[0]}, and is {values[1]}"
    ours, theirs = first.inputs(node), second.inputs(twin)
    found = list(_value_changes(first, second, pairing, ours, theirs, "input"))
    if found and Trait.COMMUTATIVE in known_traits(old.operator):
        swapped = list(_value_changes(first, second, pairing, ours, theirs[::-1], "input"))
        found = min(found, swapped, key=len)
    yield from found
    for name, attr in node.attributes.items():
        other = twin.attributes.get(name)
        if isinstance(attr.value, ir.Graph) and other and isinstance(other.value, ir.Graph):
            outputs = attr.value.outputs, other.value.outputs
            yield from _value_changes(first, second, pairing, *outputs, f"{name}'s output")


def _value_changes(
    first: Side,
    second: Side,
    pairing: Pairing,
    ours: Sequence[ir.Value | None],
    theirs: Sequence[ir.Value | None],
    role: str,
) -> Iterator[str]:
    for index, (x, y) in enumerate(itertools.zip_longest(ours, theirs)):
        old, new = first.const(x), second.const(y)
        if old and new:
            label = f"weight {old.value.name!r}" if old.value.name else f"{role} {index}"
            yield from _weight_changes(first, second, old, new, label)
        elif old or new or _is_rewired(pairing, x, y):
            names = [repr(value.name) if value else "nothing" for value in (x, y)]
            change = f"was {names[0]}, and is {names[1]}"
            yield f"{role} {index} {'comes from another node' if len(set(names)) == 1 else change}"


def _weight_changes(first: Side, second: Side, old: Const, new: Const, label: str) -> list[str]:
    return [] if first.digest(old) == second.digest(new) else [_weight_change(old, new, label)]


def _weight_change(old: Const, new: Const, label: str) -> str:
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"{label} was {old.dtype}{list(old.shape)}, and is {new.dtype}{list(new.shape)}"
    if old.size <= _SHOWN_ELEMENTS:
        return f"{label} was {old.numpy().ravel()}, and is {new.numpy().ravel()}"
    a, b = old.numpy(), new.numpy()
    wrong = a != b
    largest = np.abs(a[wrong].astype(np.complex128) - b[wrong]).max(initial=0)
    return f"{label} differs in {wrong.sum()} of {old.size} elements, by at most {largest:.3g}"
