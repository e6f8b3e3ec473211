"""The nodes in which float16's rounding would grow into a large error further on."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from passwright import Context, Trait, Value, traits

# Inputs that are coordinates or indices, although their operator may compute in float16.
EXACT_INPUTS = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1), "GridSample": (1,)}
# Float32's last bit does not harm these. Float16 blurs a large angle, and it rounds a small
# probability to 0 and a large one to 1, where the others have a pole or an infinite slope.
_STEEP = frozenset(
    {"Sin", "Cos", "Tan", "Log", "Log1p", "ReduceLogSum", "Atanh", "Acos", "Asin", "Acosh"}
)
_PASSES_ERRORS_ON = Trait.ELEMENTWISE | Trait.UNARY | Trait.MOVES_DATA | Trait.REDUCES


def sensitive_nodes(
    nodes: Sequence[ir.Node], shifting: Collection[ir.Node], context: Context
) -> set[ir.Node]:
    """`shifting` has the nodes whose result is small beside their operands."""
    steps = {node for node in nodes if _rounding_matters(node, context)}
    # A layer whose bias cancels its products needs their digits too.
    layers = [n for node in shifting for n in node.predecessors() if _is_product(n, node)]
    steep = [node for node in nodes if node.op_type in _STEEP]
    return steps | _leading_to({*steep, *shifting, *layers}, nodes, context)


def _rounding_matters(node: ir.Node, context: Context) -> bool:
    """Whether a node is a step, or lies on the way to one. A trained layer ends that way."""
    if Trait.DISCONTINUOUS in traits(node):
        return True
    floats = [value for value in node.inputs if value and _is_float(value, context)]
    return any(map(context.rounding_matters, node.outputs)) and all(
        map(context.rounding_matters, floats)
    )


def _is_float(value: Value, context: Context) -> bool:
    dtype = context.fact(value).dtype
    return dtype is not None and dtype.is_floating_point()


def _is_product(source: ir.Node, shift: ir.Node) -> bool:
    return Trait.LAYER in traits(source) and Trait.LAYER not in traits(shift)


def _leading_to(ends: set[ir.Node], nodes: Sequence[ir.Node], context: Context) -> set[ir.Node]:
    """`ends`, and the plain arithmetic that leads to them or to coordinates."""
    found: set[ir.Node] = set()
    wanted: set[Value | None] = set()
    for node in reversed(nodes):
        is_wanted = not wanted.isdisjoint(node.outputs)
        if node in ends or (is_wanted and _is_plain_arithmetic(node, context)):
            found.add(node)
            wanted.update(value for value in node.inputs if value and _is_float(value, context))
        elif is_wanted and node.op_type == "If":
            wanted.update(value for branch in context.subgraphs(node) for value in branch.outputs)
        exact = EXACT_INPUTS.get(node.op_type, ())
        wanted.update(value for index, value in enumerate(node.inputs) if index in exact)
    return found


def _is_plain_arithmetic(node: ir.Node, context: Context) -> bool:
    if node.op_type == "MatMul" and node.inputs[0]:  # an outer product: positions by frequencies
        return (context.fact(node.inputs[0]).shape or ())[-1:] == (1,)
    return node.op_type in ("Softmax", "Pad", "CumSum") or bool(traits(node) & _PASSES_ERRORS_ON)
