"""Whether a tensor repeats one slice along an axis, so that it can be stretched to any size."""

from passwright import Context, Trait, Value, traits

_MAX_DEPTH = 16  # of the search through the nodes that compute it


def is_uniform(value: Value, axis: int, context: Context, depth: int = 0) -> bool:
    """`axis` is negative, as broadcasting counts. An axis that the value lacks is uniform."""
    shape, node = context.fact(value).shape, value.producer()
    if shape is None:
        return False
    if len(shape) < -axis or shape[axis] == 1:
        return True
    if const := context.const(value):
        data = const.numpy()
        return bool((data == data.take([0], axis)).all())
    if node is None or node.domain or depth > _MAX_DEPTH:
        return False
    operands = [each for each in node.inputs if each is not None]
    if node.op_type == "Expand":
        return is_uniform(operands[0], axis, context, depth + 1)
    if node.op_type == "Gather" and not context.attr(node, "axis"):
        row_rank = len(shape) - len(context.fact(operands[1]).shape or ())
        return -axis > row_rank and is_uniform(operands[1], axis + row_rank, context, depth + 1)
    if traits(node) & (Trait.ELEMENTWISE | Trait.UNARY):
        return all(is_uniform(each, axis, context, depth + 1) for each in operands)
    return node.op_type == "ConstantOfShape"
