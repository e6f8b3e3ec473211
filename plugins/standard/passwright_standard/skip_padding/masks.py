"""What the values that a model computes from its mask are at a padded position."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import Context, Refusal, Trait, Value, const, describe, dtype, fact, inputs, traits
from passwright_standard.layout.axes import standard_name

HIDDEN = 5000.0  # a key whose bias is this far below another's gets no weight; BERT's is -10000
_ABSORBED_BY = {"And": 0, "Mul": 0, "Or": 1}

AtPadding = dict[Value | None, float]


def find_mask(
    graph: ir.Graph, attentions: Sequence[ir.Node], context: Context
) -> tuple[Value, AtPadding]:
    """The input whose zeros hide tokens from every attention."""
    seeing = list(attentions)
    for value in graph.inputs:
        if len(fact(value).shape or ()) == 2 and not const(value):
            found = _at_padding(graph, value, context)
            left = [node for node in attentions if not _hides(found.get(bias_of(node)))]
            if not left:
                return value, found
            seeing = min(seeing, left, key=len)
    raise Refusal(f"no input of two axes provably hides tokens from {describe(seeing[0])} by a 0")


def bias_of(attention: ir.Node) -> Value | None:
    return next(iter(inputs(attention)[3:]), None)


def _hides(bias: float | None) -> bool:
    return bias is not None and bias < -HIDDEN


def _at_padding(graph: ir.Graph, mask: Value, context: Context) -> AtPadding:
    """It does not follow where the mask's elements go. The result checks that as it runs."""
    found: AtPadding = {mask: 0}
    for node in graph:
        if found.keys().isdisjoint(node.inputs):
            continue
        given = [found.get(value, _only_number(value)) for value in inputs(node)]
        if Trait.MOVES_DATA in traits(node):
            number = given[0] if node.op_type != "Concat" or len({*given}) == 1 else None
        elif traits(node) & (Trait.ELEMENTWISE | Trait.UNARY):
            number = (
                _partly_known(node, given) if None in given else _computed(node, given, context)
            )
        else:
            continue
        if number is not None:
            found[node.outputs[0]] = number
    return found


def _only_number(value: Value | None) -> float | None:
    if value is None:
        return None
    if (constant := const(value)) and constant.size == 1:
        return float(constant.item())
    span = fact(value).span
    return span[0] if span and span[0] == span[1] else None


def _partly_known(node: ir.Node, given: list[float | None]) -> float | None:
    name = standard_name(node) or ""
    if name == "Where":
        if given[0] is not None:
            return given[1] if given[0] else given[2]
        return given[1] if _hides(given[1]) and _hides(given[2]) else None
    if name in ("Add", "Sum", "Min"):
        return next(filter(_hides, given), None)
    if name == "Div":
        return 0 if given[0] == 0 else None
    return _ABSORBED_BY[name] if name in _ABSORBED_BY and _ABSORBED_BY[name] in given else None


def _computed(node: ir.Node, given: list[float | None], context: Context) -> float | None:
    try:
        with context.dry_run(node) as op:
            operands = [np.array(n, dtype(v)) for n, v in zip(given, filter(None, inputs(node)))]
            result = const(op.remake(node, *operands))
    except Refusal:
        return None
    return float(result.item()) if result else None
