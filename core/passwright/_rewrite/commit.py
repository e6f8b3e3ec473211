"""Putting a replacement into the model, after the checks that every rewrite gets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.workspace import Refusal, Workspace
from passwright._ir import walk
from passwright._ir.const import Const, is_detached
from passwright._ir.editor import Editor, detach
from passwright._rewrite.builder import Builder
from passwright._rewrite.size_budget import would_grow
from passwright._shapes.dims import Undecided
from passwright._shapes.facts import contradiction
from passwright._shapes.inference import Shapes

Pairs = Mapping[ir.Value, ir.Value]  # each replaced value, with its replacement


def attempt(
    workspace: Workspace,
    roots: Sequence[ir.Value],
    build: Callable[[Builder], Any],
    *,
    matched: Sequence[ir.Node] = (),
    may_grow: bool = True,
    position: Mapping[ir.Node, int] | None = None,
) -> None:
    """Replace `roots` by what `build` returns, or raise `Refusal` with the model untouched."""
    nodes = list(dict.fromkeys(node for root in roots if (node := root.producer()) is not None))
    op = Builder(workspace, walk.graph_of(nodes[0]))
    workspace.assumed.clear()
    # Rules always get the check on shapes; a pass that only moves things need not pay for it.
    shapes = workspace.shapes if matched else workspace.shapes_so_far
    try:
        pairs = _pair_up(workspace.editor, roots, nodes, build(op))
        _drop_unused(op, pairs)
        _check(workspace.editor, shapes or workspace.shapes_so_far, op, pairs, nodes)
        if not may_grow and would_grow(workspace.editor, nodes, _read_by(op, pairs)):
            raise Refusal(
                "the file would grow: a weight is shared, or the new constants are larger"
            )
        anchor = nodes[0] if len(nodes) == 1 else _first_of(nodes, op, pairs, position or {})
    except Undecided as error:
        op._discard()
        raise Refusal(str(error)) from None
    except BaseException:
        op._discard()
        raise
    _apply(workspace, op, pairs, anchor, [*nodes, *matched])
    workspace.editor.prune(nodes)
    workspace.journal.assumptions |= dict.fromkeys(workspace.assumed)


def _pair_up(
    editor: Editor, roots: Sequence[ir.Value], nodes: Sequence[ir.Node], built: Any
) -> Pairs:
    results = list(built) if isinstance(built, list | tuple) else [built]
    if len(nodes) == 1 and len(results) > len(roots):
        roots = nodes[0].outputs
        results = results[: len(roots)]
    results = [each.value if isinstance(each, Const) else each for each in results]
    if len(results) < len(roots) or not any(isinstance(each, ir.Value) for each in results):
        raise TypeError(f"expected {len(roots)} value(s) in place of the match, got {built!r}")
    pairs = {old: new for old, new in zip(roots, results) if new is not None}
    for node in nodes:
        if any(editor.is_needed(value) and value not in pairs for value in node.outputs):
            raise Refusal(f"another result of {node.op_type} is read")
    return {old: new for old, new in pairs.items() if editor.is_needed(old)}


def _drop_unused(op: Builder, pairs: Pairs) -> None:
    results, used = set(pairs.values()), []
    for node in reversed(op._nodes):
        if any(value in results or value.uses() for value in node.outputs):
            used.append(node)
        else:
            detach(node)
    op._nodes = used[::-1]


def _read_by(op: Builder, pairs: Pairs) -> set[ir.Value]:
    return {*pairs.values(), *(value for node in op._nodes for value in node.inputs if value)}


def _check(
    editor: Editor, shapes: Shapes | None, op: Builder, pairs: Pairs, nodes: Sequence[ir.Node]
) -> None:
    if not pairs:
        raise Refusal("nothing reads the result")
    read = _read_by(op, pairs)
    if any(value in read for node in nodes for value in node.outputs):
        raise Refusal("the replacement reads a value that it replaces")
    for old, new in pairs.items():
        if shapes is not None and (problem := contradiction(shapes[old], shapes[new])):
            raise Refusal(problem)
        if editor.is_exposed(old):
            _check_output(op, old, new, pairs)
        copies_already = nodes[0].op_type == "Identity" and nodes[0].inputs[0] is new
        if copies_already and not nodes[0].domain and not editor.can_stand_for(new, old):
            raise Refusal("both values are part of the interface")


def _check_output(op: Builder, old: ir.Value, new: ir.Value, pairs: Pairs) -> None:
    """An output may need a Constant or an Identity, which older opsets have for fewer types."""
    tensor = new.const_value if is_detached(new) else None
    if tensor is not None and op.opset < 9 and not tensor.dtype.is_floating_point():
        raise Refusal("Constant gives only floats before opset 9")
    is_own = new.producer() in op._nodes and list(pairs.values()).count(new) == 1
    is_tensor = old.type is None or isinstance(old.type, ir.TensorType)
    if not (is_own or is_tensor) and op.opset < 16:
        raise Refusal("Identity takes only tensors at this opset")


def _first_of(
    nodes: Sequence[ir.Node], op: Builder, pairs: Pairs, position: Mapping[ir.Node, int]
) -> ir.Node:
    """The node before which a replacement with several results can stand."""
    first, second, *_ = sorted(nodes, key=position.__getitem__)
    read = _read_by(op, pairs)
    late = position[first] == position[second] or any(
        producer.graph is first.graph and position[producer] >= position[first]
        for producer in filter(None, (value.producer() for value in read))
    )
    if late:
        raise Refusal("an input of the replacement is computed after the first of its results")
    return first


def _apply(
    workspace: Workspace, op: Builder, pairs: Pairs, anchor: ir.Node, sources: Sequence[ir.Node]
) -> None:
    editor, shapes = workspace.editor, workspace.shapes_so_far
    fresh = {value for node in op._nodes for value in node.outputs}
    metadata = {k: v for node in reversed(sources) for k, v in node.metadata_props.items()}
    for node in op._nodes:
        node.metadata_props.update(metadata | node.metadata_props)
    heir = next((new.producer() for new in pairs.values() if new in fresh), None)
    if heir is not None and heir.name is None:
        heir.name, heir.doc_string = anchor.name, anchor.doc_string
    editor.insert(anchor, op._nodes)
    for imports in (editor.opsets(op._graph), workspace.model.opset_imports):
        for domain, version in op._imports.items():
            imports.setdefault(domain, version)
    for old, new in pairs.items():
        readers, is_new = old.consumers(), new in fresh or is_detached(new)
        fresh.discard(new)
        new = editor.replace(old, new, inherit=is_new)
        if shapes is not None:
            shapes.equate(old, new, readers, existed=not is_new)
