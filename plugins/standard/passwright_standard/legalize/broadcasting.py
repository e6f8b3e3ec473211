"""Broadcasts made explicit, for a target that runs an operator only on equal shapes."""

from collections.abc import Sequence

from passwright import Builder, Dim, Trait, Value, need, rank, rule, shape
from passwright_standard._common.patterns import any_with
from passwright_standard._common.sizes import size_of
from passwright_standard.legalize.operands import joined


def _expanded(op: Builder, x: Value, operands: Sequence[Value], result: Sequence[Dim]) -> Value:
    """`x` in the shape `result`, to which all the operands broadcast."""
    if shape(x) == tuple(result):
        return x
    sizes = []
    for index in range(-len(result), 0):
        owners = [each for each in operands if shape(each)[index:][:1] == (result[index],)]
        owners = [each for each in owners if rank(each) >= -index]
        need(owners, "no operand is known to have the size of the result on one axis")
        is_there = x in owners and not isinstance(result[index], int)
        sizes.append(op.constant([1]) if is_there else size_of(op, owners[0], index))
    return op.Expand(x, joined(op, sizes, 0))


@rule(f"y = {any_with(Trait.ELEMENTWISE)}(*operands, **_)")
def explicit_broadcast(op: Builder, y: Value, operands: list[Value]) -> Value:
    """Add(a, b) and its kin → Add(Expand(a), Expand(b)), with scalars expanded only if need be"""
    node = y.producer()
    assert node is not None
    need(op.has(node.op_type), f"{node.op_type} is illegal whatever the shapes")
    narrow = [each for each in operands if shape(each) != shape(y)]
    need(narrow, f"{node.op_type} broadcasts no operand")
    chosen = [each for each in narrow if rank(each)] or narrow
    wide = [_expanded(op, x, operands, shape(y)) if x in chosen else x for x in operands]
    return op.remake(node, *wide)


DECOMPOSITIONS = [explicit_broadcast]
