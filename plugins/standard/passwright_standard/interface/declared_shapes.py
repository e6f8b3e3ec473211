"""The shapes that a model declares, kept true while its interface changes."""

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from passwright import Context, Dim, UsageError, Value
from passwright_standard.interface.names import dim_name, shared_dim_names

Declared = int | str | ir.SymbolicDim | None
# A graph attribute: the new inputs and outputs whose rank pinning or folding has yet to reveal.
CUT_AT_UNKNOWN_RANK = "standard.cut_at_unknown_rank"


def declare(value: Value, dims: Sequence[Declared]) -> None:
    """Set a value's shape, and keep the denotations of its axes."""
    denotations = None
    if value.shape is not None and len(value.shape) == len(dims):
        denotations = [value.shape.get_denotation(axis) for axis in range(len(dims))]
    value.shape = ir.Shape(dims, denotations=denotations)


def declared_results(graph: ir.Graph, context: Context) -> Iterator[Value]:
    """The results of nodes, in subgraphs too, that are tensors with a declared shape."""
    for node in context.nodes(graph):
        for value in node.outputs:
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                yield value


def is_static(value: Value, context: Context) -> bool:
    sizes = context.fact(value).shape
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def drop_doubtful_sizes(graph: ir.Graph, context: Context) -> None:
    """Leave in the declared shapes only what can be relied on once the inputs have changed.

    A stale size gives itself away only beside dynamic inputs, so this must come before they change.
    """
    names = shared_dim_names(graph, context)
    inputs_vary = not all(is_static(value, context) for value in graph.inputs)
    for value in declared_results(graph, context):
        assert value.shape is not None
        if (sizes := context.fact(value).shape) is not None:
            declare(value, _confirmed(value.shape, sizes, names))
        elif inputs_vary and value.shape.is_static():
            declare(value, [None] * len(value.shape))


def _confirmed(shape: ir.Shape, sizes: Sequence[Dim], names: Mapping[Dim, str]) -> list[Declared]:
    """The analysis has the last word. A name that no input has claims nothing, and may stay."""
    declared = shape if len(shape) == len(sizes) else ir.Shape([None] * len(sizes))
    dims: list[Declared] = []
    for dim, size in zip(declared, sizes):
        if isinstance(size, int):
            dims.append(size)
        elif isinstance(dim, int) or dim_name(dim) in names.values():
            dims.append(names.get(size))
        else:
            dims.append(dim)
    return dims


def declare_static_sizes(value: Value, context: Context) -> None:
    """Declare each size of a value that the analysis knows as a number."""
    sizes = context.fact(value).shape
    if sizes is None or not isinstance(value.type, ir.TensorType):
        return
    declared: Sequence[Declared] = [None] * len(sizes)
    if value.shape is not None and len(value.shape) == len(sizes):
        declared = list(value.shape)
    declare(value, [size if isinstance(size, int) else dim for size, dim in zip(sizes, declared)])


def declare_ranks_of_cuts(graph: ir.Graph, context: Context) -> None:
    """ONNX requires the rank of each input and output, so refuse a cut that still has none."""
    names = context.graph_attrs.pop(CUT_AT_UNKNOWN_RANK, ())
    for value in (*graph.inputs, *graph.outputs):
        if value.name in names and value.shape is None:
            declare_static_sizes(value, context)
            if value.shape is None:
                hint = "; give it with --input-shape" if value.is_graph_input() else ""
                raise UsageError(f"cannot cut at {value.name!r}: its rank is not known{hint}")


def substitute(value: Value, replacements: Mapping[str, int | str]) -> None:
    """Replace named dimensions in a value's declared shape."""
    if value.shape is not None:
        declare(value, [replacements.get(dim_name(dim) or "", dim) for dim in value.shape])
