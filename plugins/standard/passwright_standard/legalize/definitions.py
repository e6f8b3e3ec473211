"""The exact last resorts: ONNX's own definition of an operator, and a constant result."""

import onnx
import onnx_ir as ir

from passwright import Builder, Refusal, Trait, Value, const, need, rule, traits
from passwright_standard.opset.bodies import has_faithful_body, inline_body

_MAX_CONSTANT_BYTES = 2**26
_MAX_DEPTH = 8  # of the nodes before it that folding has left, since their results are large
_DEFINED = sorted(
    {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and has_faithful_body(schema.name, onnx.defs.onnx_opset_version())
    }
)


@rule(f"node = ({' | '.join(_DEFINED)})(*_, **_)")
def function_body(op: Builder, node: ir.Node) -> list[Value | None]:
    """a standard operator → the function by which ONNX defines it"""
    has_body = has_faithful_body(node.op_type, op.opset)
    need(has_body, f"ONNX has no body for {node.op_type} at opset {op.opset}")
    return inline_body(op, node)


def _sources(node: ir.Node) -> list[ir.Node]:
    """The nodes that compute it from constants, in order, and last the node itself."""
    found: dict[ir.Node, None] = {}

    def visit(user: ir.Node, depth: int) -> None:
        for value in user.inputs:
            if value is None or const(value) or (source := value.producer()) in found:
                continue
            if source is None or depth == _MAX_DEPTH or Trait.DEQUANTIZES in traits(source):
                raise Refusal(f"{node.op_type}'s inputs are not constant")
            visit(source, depth + 1)
        need(Trait.RANDOM not in traits(user), f"{user.op_type} draws random numbers")
        found[user] = None

    visit(node, 0)
    return list(found)


@rule("node = _(first, *_, **_)")
def constant_result(op: Builder, node: ir.Node, first: Value) -> list[Value]:
    """a node on constants alone → its result, even if that makes the file larger"""
    known: dict[Value, Value] = {}
    for each in _sources(node):
        operands = [None if x is None else const(known.get(x, x)) for x in each.inputs]
        results = op.fold(each, operands, _MAX_CONSTANT_BYTES)
        need(results, f"{each.op_type}'s result is too large, or cannot be computed in advance")
        known |= zip(each.outputs, results)
    return [known[value] for value in node.outputs]


DECOMPOSITIONS = [function_body, constant_result]
