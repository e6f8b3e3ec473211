"""The exact last resorts: ONNX's own definition of an operator, and a constant result."""

import onnx
import onnx_ir as ir

from passwright import Builder, Const, Trait, Value, need, rule, traits
from passwright_standard.opset.bodies import has_faithful_body, inline_body

_MAX_CONSTANT_BYTES = 2**26
# ONNX's definitions of these overflow, or lose digits, where their own decompositions do not.
_UNSTABLE = {"Mish", "ReduceL2", "ReduceLogSumExp", "Softplus"}
_DEFINED = sorted(
    {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and has_faithful_body(schema.name, onnx.defs.onnx_opset_version())
    }
    - _UNSTABLE
)


@rule(f"node = ({' | '.join(_DEFINED)})(*_, **_)")
def function_body(op: Builder, node: ir.Node) -> list[Value | None]:
    """a standard operator → the function by which ONNX defines it"""
    has_body = has_faithful_body(node.op_type, op.opset)
    need(has_body, f"ONNX has no body for {node.op_type} at opset {op.opset}")
    return inline_body(op, node)


@rule("node = _(first, *others, **_)")
def constant_result(op: Builder, node: ir.Node, first: Const, others: list[Const]) -> list[Value]:
    """a node on constants alone → its result, even if that makes the file larger"""
    need(Trait.RANDOM not in traits(node), f"{node.op_type} draws random numbers")
    results = op.fold(node, [first, *others], _MAX_CONSTANT_BYTES)
    need(results, f"{node.op_type}'s result is too large, or cannot be computed in advance")
    return results


DECOMPOSITIONS = [function_body, constant_result]
