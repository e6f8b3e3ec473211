"""Putting a replacement into the model, after the checks that every rewrite gets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import Const, is_detached
from passwright._ir.editor import Editor
from passwright._rewrite.builder import Builder
from passwright._rewrite.replacement import Replacement
from passwright._rewrite.size_budget import would_grow
from passwright._run.legality import INTERMEDIATE_DOMAIN, Legality
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._shapes.facts import contradiction
from passwright._shapes.inference import Shapes
from passwright._support.errors import Refusal

_SMALL_CONSTANT = 1 << 18  # bytes

Pairs = Mapping[ir.Value, ir.Value]  # each replaced value, with its replacement


def attempt(
    workspace: Workspace,
    roots: Sequence[ir.Value],
    build: Callable[[Builder], Any],
    *,
    label: tuple[str, str | None],
    matched: Sequence[ir.Node] = (),
    may_grow: bool = True,
    rounds: bool = False,
    position: Mapping[ir.Node, int] | None = None,
    refine: Callable[[Replacement, dict[ir.Value, ir.Value]], None] | None = None,
) -> None:
    """Replace `roots` by what `build` returns. `label` names the pass and the rule.

    `refine` may rework the new nodes before they are checked. It raises
    `Refusal`, with the model untouched, if `build` or any check refuses.
    """
    nodes = list(dict.fromkeys(node for root in roots if (node := root.producer()) is not None))
    old_nodes = list(dict.fromkeys([*nodes, *matched]))
    new = Replacement(workspace, walk.graph_of(nodes[0]))
    workspace.assumed.clear()
    # Rules always get the check on shapes; a pass that only moves things need not pay for it.
    shapes = workspace.shapes if matched or workspace.supports else workspace.shapes_so_far
    try:
        pairs = _pair_up(workspace.editor, roots, nodes, build(Builder(new)))
        new.keep_only(set(pairs.values()))
        if refine is not None:
            refine(new, pairs)
        _check(workspace.editor, shapes or workspace.shapes_so_far, new, pairs, nodes)
        check_unprotected(workspace, old_nodes)
        _check_new_reads(workspace.editor, new, old_nodes)
        # Judged before constants are folded for the targets' sake, which may add a few bytes.
        grows = not may_grow and would_grow(workspace.editor, nodes, _read_by(new, pairs))
        if workspace.enforces_legality:
            _check_legality(new, pairs, old_nodes)
            if refine is None and label[0] in workspace.portable_passes:
                _check_portability(new, old_nodes)
        if rounds:
            _check_rounding(workspace, pairs, old_nodes)
        if grows:
            raise Refusal(
                "the file would grow: a weight is shared, or the new constants are larger"
            )
        anchor = nodes[0] if len(nodes) == 1 else _first_of(nodes, new, pairs, position or {})
    except Undecided as error:
        new.discard()
        raise Refusal(str(error)) from None
    except BaseException:
        new.discard()
        raise
    _apply(new, pairs, anchor, old_nodes)
    if workspace.judged is not None:
        workspace.judged.update(new.nodes)
    for listener in workspace.listeners:
        listener(*label, old_nodes, new.nodes)
    workspace.editor.prune(nodes)
    workspace.journal.assumptions |= dict.fromkeys(workspace.assumed)


def _pair_up(
    editor: Editor, roots: Sequence[ir.Value], nodes: Sequence[ir.Node], built: Any
) -> dict[ir.Value, ir.Value]:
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


def check_unprotected(workspace: Workspace, nodes: Sequence[ir.Node]) -> None:
    if any(node in workspace.protected for node in nodes):
        raise Refusal("an earlier pass has lowered the model to this form")
    if any(node.graph in workspace.sealed for node in nodes):
        raise Refusal("an earlier run has placed the node on a device")


def _check_new_reads(editor: Editor, new: Replacement, old_nodes: Sequence[ir.Node]) -> None:
    for value in (value for node in new.nodes for value in node.inputs if value):
        if editor.has_doubtful_shape(value) and not any(value in n.inputs for n in old_nodes):
            raise Refusal("the replacement reads an output whose declared shape may be wrong")


def _check_legality(
    new: Replacement, pairs: dict[ir.Value, ir.Value], old_nodes: Sequence[ir.Node]
) -> None:
    workspace = new.workspace
    if workspace.is_lowered and _intermediates(new.nodes) > _intermediates(old_nodes):
        raise Refusal("intermediate operators have been expanded already")
    if workspace.supports and workspace.legality.harm(old_nodes, new.nodes):
        _fold_illegal_constants(new, pairs)
        if harm := workspace.legality.harm(old_nodes, new.nodes):
            raise Refusal(f"the result would be illegal: {harm}")
    why = workspace.supports and workspace.legality.objection_to_name("Identity")
    if (
        why
        and _needs_identity(new, pairs)
        and not any(map(workspace.legality.objection, old_nodes))
    ):
        raise Refusal(f"the result would be illegal: an output needs an Identity, and {why}")


def _needs_identity(new: Replacement, pairs: Pairs) -> bool:
    editor = new.workspace.editor
    return any(
        not (
            is_detached(value) or value.producer() in new.nodes or editor.can_stand_for(value, old)
        )
        for old, value in pairs.items()
    )


def _intermediates(nodes: Sequence[ir.Node]) -> int:
    return sum(node.domain == INTERMEDIATE_DOMAIN for node in nodes)


def _fold_illegal_constants(new: Replacement, pairs: dict[ir.Value, ir.Value]) -> None:
    """A node that only makes a small constant need not be there in the end."""
    workspace, results = new.workspace, set(pairs.values())
    for node in new.nodes:
        form = workspace.forms.of(node, new.graph)
        if form is None or results & set(node.outputs) or not workspace.legality.objection(node):
            continue
        inputs = [workspace.editor.const(value) if value else None for value in form.inputs]
        if all(const or not value for const, value in zip(inputs, form.inputs)):
            for old, folded in zip(node.outputs, Builder(new).fold(node, inputs, _SMALL_CONSTANT)):
                for user, index in old.uses():
                    user.replace_input_with(index, folded)
    new.keep_only(results)


def _check_portability(new: Replacement, old_nodes: Sequence[ir.Node]) -> None:
    workspace = new.workspace
    if any(walk.operator_name(node) in workspace.portability.conditions for node in new.nodes):
        legality = Legality([workspace.portability], workspace.editor, workspace.sealed)
        # A fault that the old nodes had is no excuse for another, which may be another runtime's.
        known = {None, *map(legality.objection, old_nodes)}
        harms = (why for why in map(legality.objection, new.nodes) if why not in known)
        if (harm := next(harms, None)) and not any(map(legality.is_placeholder, old_nodes)):
            raise Refusal(harm)


def _check_rounding(workspace: Workspace, pairs: Pairs, old_nodes: Sequence[ir.Node]) -> None:
    reason = next(filter(None, map(workspace.rounding.reason, pairs)), None)
    if reason and not workspace.rounding.is_inexact(old_nodes):
        raise Refusal(f"the last bit matters: {reason}")


def _read_by(replacement: Replacement, pairs: Pairs) -> set[ir.Value]:
    return {
        *pairs.values(),
        *(value for node in replacement.nodes for value in node.inputs if value),
    }


def _check(
    editor: Editor,
    shapes: Shapes | None,
    replacement: Replacement,
    pairs: Pairs,
    nodes: Sequence[ir.Node],
) -> None:
    if not pairs:
        raise Refusal("nothing reads the result")
    read = _read_by(replacement, pairs)
    if any(value in read for node in nodes for value in node.outputs):
        raise Refusal("the replacement reads a value that it replaces")
    for old, new in pairs.items():
        if shapes is not None and (problem := contradiction(shapes[old], shapes[new])):
            raise Refusal(problem)
        if editor.is_exposed(old):
            _check_output(replacement, old, new, pairs)
        copies_already = nodes[0].op_type == "Identity" and nodes[0].inputs[0] is new
        if copies_already and not nodes[0].domain and not editor.can_stand_for(new, old):
            raise Refusal(
                "the output's declared shape may be wrong for the value's other users"
                if editor.has_doubtful_shape(old) and not editor.is_exposed(new) and new.producer()
                else "both values are part of the interface"
            )


def _check_output(replacement: Replacement, old: ir.Value, new: ir.Value, pairs: Pairs) -> None:
    """An output may need a Constant or an Identity, which older opsets have for fewer types."""
    opset = Builder(replacement).opset
    tensor = new.const_value if is_detached(new) else None
    if tensor is not None and opset < 9 and not tensor.dtype.is_floating_point():
        raise Refusal("Constant gives only floats before opset 9")
    is_own = new.producer() in replacement.nodes and list(pairs.values()).count(new) == 1
    is_tensor = old.type is None or isinstance(old.type, ir.TensorType)
    if not (is_own or is_tensor) and opset < 16:
        raise Refusal("Identity takes only tensors at this opset")


def _first_of(
    nodes: Sequence[ir.Node],
    replacement: Replacement,
    pairs: Pairs,
    position: Mapping[ir.Node, int],
) -> ir.Node:
    """The node before which a replacement with several results can stand."""
    first, second, *_ = sorted(nodes, key=position.__getitem__)
    read = _read_by(replacement, pairs)
    late = position[first] == position[second] or any(
        producer.graph is first.graph and position[producer] >= position[first]
        for producer in filter(None, (value.producer() for value in read))
    )
    if late:
        raise Refusal("an input of the replacement is computed after the first of its results")
    return first


def _apply(
    replacement: Replacement, pairs: Pairs, anchor: ir.Node, sources: Sequence[ir.Node]
) -> None:
    workspace = replacement.workspace
    editor, shapes, rounding = workspace.editor, workspace.shapes_so_far, workspace.rounding_so_far
    fresh = {value for node in replacement.nodes for value in node.outputs}
    metadata = {k: v for node in reversed(sources) for k, v in node.metadata_props.items()}
    for node in replacement.nodes:
        node.metadata_props.update(metadata | node.metadata_props)
    heir = next((new.producer() for new in pairs.values() if new in fresh), None)
    if heir is not None and heir.name is None:
        heir.name, heir.doc_string = anchor.name, anchor.doc_string
    editor.insert(anchor, replacement.nodes)
    for imports in (editor.opsets(replacement.graph), workspace.model.opset_imports):
        for domain, version in replacement.imports.items():
            imports.setdefault(domain, version)
    for old, new in pairs.items():
        users, is_new = old.consumers(), new in fresh or is_detached(new)
        fresh.discard(new)
        new = editor.replace(old, new, inherit=is_new)
        if shapes is not None:
            shapes.equate(old, new, users, existed=not is_new)
        if rounding is not None:
            rounding.inherit(old, new)
    if rounding is not None:
        for node in replacement.nodes:
            rounding.add(node)
