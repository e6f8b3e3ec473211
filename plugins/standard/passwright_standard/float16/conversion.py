"""The pass that turns a model to float16."""

import functools
from typing import Annotated

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, UsageError, Value, attr, dtype, inputs, need, suggest
from passwright_standard.cleanup.inlining import inline_all
from passwright_standard.float16.precision import TypeChoice
from passwright_standard.float16.retyping import Retyping
from passwright_standard.opset.ir_version import require_ir_version

_ERROR_BOUND = 2e-2  # relative, in L2: what some hundred layers of 11-bit arithmetic come to


class ConvertToFloat16(
    Pass,
    name="convert_to_float16",
    stage="lower",
    after=["restore_intermediates", "*"],
    kind="replace",
    improves="both",
    changes_interface=True,
):
    """Store weights and compute in float16, but for what would overflow or lose its meaning."""

    keep_io_types: Annotated[bool, "Leave the inputs and outputs in float32"] = True
    keep_float32: Annotated[list[str], "Operators or nodes, by name, to leave in float32"] = []

    def run(self, model: ir.Model, context: Context) -> int:
        known = {name for node in context.nodes() for name in (node.op_type, node.name) if name}
        for name in self.keep_float32:
            if name not in known and not onnx.defs.has(name):
                raise UsageError(f"no operator or node is called {name!r}{suggest(name, known)}")
        if "" not in model.opset_imports:
            return 0
        with context.edit().at_end() as op:
            if not op.has("Cast"):
                raise UsageError(
                    f"cannot convert to float16: no Cast can be added at opset {op.opset}"
                )
        count = _reveal_types(model, context)
        precision = TypeChoice(model, context, self.keep_float32, keeps_outputs=self.keep_io_types)
        editor = Retyping(precision, context)
        editor.convert(model.graph, half_interface=not self.keep_io_types)
        if editor.casts:
            require_ir_version(model, 4)
        context.refresh()
        editor.tidy()
        for node in precision.halved if context.target.is_portable else ():
            if node.op_type == "Gemm" and not node.domain and node.graph is not None:
                context.rewrite(node, functools.partial(_with_separate_bias, node))
        if editor.count:
            context.declare_error(_ERROR_BOUND)
        return count + editor.count


def _reveal_types(model: ir.Model, context: Context) -> int:
    """A function or a CastLike serves any type, so each use of it needs its own copy."""
    count = inline_all(model, context) if model.functions else 0
    for node in context.nodes(model.graph):
        if node.op_type == "CastLike" and not node.domain:
            count += context.rewrite(node, functools.partial(_plain_cast, node))
    return count


def _plain_cast(node: ir.Node, op: Builder) -> Value:
    x, like = filter(None, node.inputs)
    return op.Cast(x, to=dtype(like))


def _with_separate_bias(gemm: ir.Node, op: Builder) -> Value:
    """Gemm(a, b, c) → Add(MatMul(a, b), c), since tract cannot load the former in float16."""
    need(len(inputs(gemm)) == 3, "Gemm has no bias")
    a, b, bias = inputs(gemm)
    turns_a, turns_b = attr(gemm, "transA"), attr(gemm, "transB")
    if (turns_a or turns_b) and op.opset >= 11:  # from which Gemm needs no bias
        return op.Add(op.remake(gemm, a, b), bias)
    a, b = op.Transpose(a) if turns_a else a, op.Transpose(b) if turns_b else b
    return op.Add(op.MatMul(a, b), bias)
