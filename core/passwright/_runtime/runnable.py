"""A copy of a model that a runtime can run, and that gives the same outputs each time."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import names, walk
from passwright._ir.canonical_ops import RANDOM, CanonicalOp
from passwright._rewrite import commit
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.queries import fact
from passwright._run.workspace import Workspace
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Unsupported
from passwright._runtime.uncompiling import uncompile
from passwright._support.errors import Refusal

_DRAWS = 65_521  # a prime, so that rows of any width differ
_MAX_BODY_DEPTH = 10


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [
        node
        for node in walk.nodes(model)
        if not node.domain
        and (node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.inputs) > 2))
    ]


def runnable(
    model: ir.Model, operators: Iterable[Operator], backend: Backend, known: Sequence[str] = ()
) -> ir.Model:
    """`known` names the results of another model's random nodes, to pair ours with them."""
    model = model.clone()
    uncompile(model, backend)
    workspace = open_workspace(model, operators)
    with workspace.activated():
        _expand_bodies(workspace, backend)
        _fix_draws(workspace, known)
    names.uniquify(model)
    return model


def _expand_bodies(workspace: Workspace, backend: Backend) -> None:
    """A real kernel is the better witness, so only operators without one get their bodies."""
    model = workspace.model

    @functools.cache
    def needs_body(domain: str, name: str) -> bool:
        is_declared = bool(workspace.operators.versions(domain, name))
        return is_declared and not backend.has_kernel(domain, name)

    def lacks_kernel(node: ir.Node) -> bool:
        return node.op_identifier() not in model.functions and needs_body(node.domain, node.op_type)

    # Inside a function nothing is known of the inputs' types, which a body may need.
    if any(lacks_kernel(node) for each in model.functions.values() for node in each.all_nodes()):
        inline_functions(workspace)
    for _ in range(_MAX_BODY_DEPTH):
        nodes = [node for node in walk.nodes(model) if node.domain and lacks_kernel(node)]
        if not nodes:
            break
        for node in nodes:
            try:
                _replace(workspace, node, functools.partial(Builder.inline, node=node))
            except Refusal as refusal:
                name = walk.operator_name(node)
                raise Unsupported(
                    f"the reference body of {name} does not apply: {refusal}"
                ) from None


def inline_functions(workspace: Workspace) -> None:
    model = workspace.model
    for _ in range(len(model.functions)):
        calls = [n for n in walk.nodes_under(model.graph) if n.op_identifier() in model.functions]
        if not calls:
            break
        for node in calls:
            body = model.functions[node.op_identifier()]
            with contextlib.suppress(Refusal):
                _replace(workspace, node, functools.partial(Builder.inline, node=node, body=body))
    if not any(node.op_identifier() in model.functions for node in walk.nodes_under(model.graph)):
        model.functions.clear()
    workspace.reset()


def _replace(workspace: Workspace, node: ir.Node, build: Callable[[Builder], Any]) -> None:
    if not workspace.editor.prune([node]) and node.graph is not None:
        commit.attempt(workspace, node.outputs[:1], build, label=("verify", None))


def _fix_draws(workspace: Workspace, known: Sequence[str]) -> None:
    nodes = random_nodes(workspace.model)
    own = [node.outputs[0].name or "" for node in nodes]
    by_name = len(set(own)) == len(own) and set(own) <= set(known)
    for index, (node, name) in enumerate(zip(nodes, own)):
        seed = zlib.crc32(str(known.index(name) if by_name else index).encode()) % 10_000
        if form := workspace.forms.of(node):
            with contextlib.suppress(Refusal):
                _replace(workspace, node, functools.partial(_draws, form, seed))
        if node.graph is not None:
            as_attr = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
            node.attributes["seed"] = as_attr("seed", seed)


def _draws(form: CanonicalOp, seed: int, op: Builder) -> Any:
    """Fixed draws from the node's own distribution."""
    if form.op in ("Multinomial", "Dropout"):
        raise Refusal(f"{form.op} takes a seed instead")
    rng = np.random.default_rng(seed)
    if "Normal" in form.op:
        table = rng.standard_normal(_DRAWS) * form.attr("scale") + form.attr("mean")
    else:
        low, high = (0, 1) if form.op == "Bernoulli" else (form.attr("low"), form.attr("high"))
        table = rng.random(_DRAWS) * (high - low) + low
    shape = op.Shape(form.inputs[0]) if form.inputs else op.constant(form.attr("shape"))
    positions = op.Range(0, op.ReduceProd(shape, keepdims=0), 1)
    result = op.Reshape(op.Gather(table.astype(np.float32), op.Mod(positions, _DRAWS)), shape)
    if form.op == "Bernoulli":
        result = op.Less(result, op.Cast(form.inputs[0], to=ir.DataType.FLOAT))
    dtype = form.attr("dtype") or fact(form.node.outputs[0]).dtype
    if dtype is None:
        raise Refusal(f"the type of {form.op} is not known")
    return op.Cast(result, to=dtype)
