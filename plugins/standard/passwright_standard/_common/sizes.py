"""The sizes of a tensor, as values of the model."""

from passwright import Builder, Trait, Value, fact, shape, traits


def size_of(op: Builder, x: Value, axis: int) -> Value:
    """One size as a list, read as early in the graph as possible, so that `x` can be fused away."""
    size = shape(x)[axis]
    if isinstance(size, int):
        return op.constant([size])
    for source in x.graph.inputs if x.graph is not None else ():
        if size in (sizes := fact(source).shape or ()):
            return op.Gather(op.Shape(source), [sizes.index(size)])
    while (node := x.producer()) and Trait.MOVES_DATA in traits(node) and node.inputs[0]:
        if node.inputs[0].is_graph_output() or size not in (fact(node.inputs[0]).shape or ()):
            break
        x = node.inputs[0]
    return op.Gather(op.Shape(x), [shape(x).index(size)])
