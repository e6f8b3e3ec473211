"""A copy of a model that onnxruntime can run, and that gives the same outputs each time."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import names, walk
from passwright._ir.canonical_ops import RANDOM, CanonicalOp
from passwright._passes.context import Context
from passwright._rewrite import commit
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.queries import fact
from passwright._support.errors import Refusal
from passwright._verify.session import CannotCheck, native_operators

_DRAWS = 65_521  # a prime, so that rows of any width differ
_MAX_BODY_DEPTH = 10


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [
        node
        for node in walk.nodes(model)
        if not node.domain
        and (node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.inputs) > 2))
    ]


def runnable(model: ir.Model, operators: Iterable[Operator], known: Sequence[str]) -> ir.Model:
    """`known` names the results of the first model's random nodes, to pair ours with them."""
    model = model.clone()
    workspace = open_workspace(model, operators)
    context = Context(workspace, "verify")
    with workspace.activated():
        for _ in range(_MAX_BODY_DEPTH):
            if not sum(_expand(context, model, node) for node in context.nodes()):
                break
        nodes = random_nodes(model)
        own = [node.outputs[0].name or "" for node in nodes]
        by_name = len(set(own)) == len(own) and set(own) <= set(known)
        for index, (node, name) in enumerate(zip(nodes, own)):
            seed = zlib.crc32(str(known.index(name) if by_name else index).encode()) % 10_000
            form = workspace.forms.of(node)
            if form is None or not context.rewrite(node, functools.partial(_draws, form, seed)):
                as_attr = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
                node.attributes["seed"] = as_attr("seed", seed)
    names.uniquify(model)
    return model


def _expand(context: Context, model: ir.Model, node: ir.Node) -> bool:
    """A real kernel is the better witness, so only operators without one get their bodies."""
    if not context.is_declared(node) or node.op_identifier() in model.functions:
        return False
    if (node.domain, node.op_type) in native_operators():
        return False
    try:
        commit.attempt(context._workspace, node.outputs[:1], lambda op: op.inline(node))
    except Refusal as refusal:
        name = walk.operator_name(node)
        raise CannotCheck(f"the reference body of {name} does not apply: {refusal}") from None
    return True


def _draws(form: CanonicalOp, seed: int, op: Builder) -> Any:
    """Fixed draws from the node's own distribution."""
    if form.op in ("Multinomial", "Dropout"):
        raise Refusal("it takes a seed instead")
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
        raise Refusal("its type is not known")
    return op.Cast(result, to=dtype)
