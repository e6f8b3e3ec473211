"""The nodes that may be right only at the present size, as far as the graph shows.

At a size of 1 the result is defined by separate runs, whatever numbers the model holds. At a larger
size it is what the exporter would have written, so no number may have been computed from the size.
"""

import fnmatch
import math
from collections.abc import Collection, Iterable, Iterator

import onnx_ir as ir

from passwright import Context, Refusal, Trait, Value, describe, some_of, traits
from passwright_standard.interface.dynamic.derived_numbers import (
    Doubt,
    numbers_like_sizes,
    scales_of_sum,
)
from passwright_standard.interface.dynamic.derived_settings import derived_setting
from passwright_standard.interface.dynamic.derived_shapes import stated_sizes
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.interface.dynamic.tracing import Trace

_SUMS = frozenset(
    {"ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}
    | {"ReduceProd", "GlobalLpPool", "CumSum", "MatMul", "Gemm", "Einsum"}
)


def refuse_unless_vouched(doubts: Iterable[Doubt], vouched: Collection[str], setting: str) -> None:
    """Raise a `Refusal` that names the first doubtful node that the user has not vouched for."""
    left: dict[str, str] = {}
    for node, reason in doubts:
        names = list(filter(None, (node.name, node.outputs[0].name)))
        if not any(n == each or fnmatch.fnmatchcase(n, each) for n in names for each in vouched):
            left.setdefault(names[0], f"{describe(node)} {reason}")
    if left:
        first, *others = left
        also = f" The same doubt concerns {some_of([repr(n) for n in others])}." if others else ""
        raise Refusal(
            f"{left[first]}. If it is right at any size, say so with --set {setting}={first}.{also}"
        )


def doubts(graph: ir.Graph, trace: Trace, context: Context) -> Iterator[Doubt]:
    for node in context.nodes(graph):
        if not context.subgraphs(node) and _draws(node):
            yield node, "draws random numbers, whose count would not follow the size"
    for node, reason in _derived(graph, trace, context):
        yield node, f"{reason} that may have been computed from the size"


def _draws(node: ir.Node) -> bool:
    site = Site(node)
    is_training = site.name == "Dropout" and site.input(2) and site.content(2) != (0,)
    return Trait.RANDOM in traits(node) or bool(is_training)


def _derived(graph: ir.Graph, trace: Trace, context: Context) -> Iterator[Doubt]:
    free = trace.free_axes()
    sizes = {f.size.old for axes in free.values() for each in axes.values() for f in each} - {1}
    if not sizes:
        return
    varying = _varying(graph, context)
    counts = {_product(trace.shape(v)[axis] for axis in trace.long_axes(v)) for v in free}
    for node, places in trace.crossings.items():
        site = Site(node)
        for axis in (axis for index, axis in places if index == 0):
            if reason := derived_setting(site, axis, trace.computed_positions(site)):
                yield node, reason
        if site.name in _SUMS and not _has_weights_that_sum_to_one(node):
            yield from scales_of_sum(node, varying)
        if Trait.REDUCES in traits(node) or site.name == "GlobalAveragePool":
            counts.add(_product(site.shape()) // max(_product(site.result_shape()), 1))
    leading = {f.size.name for v in graph.inputs for f in free.get(v, {}).get(0, ())}
    names = {free[v][axis][0].size.name for v in graph.inputs for axis in trace.long_axes(v)}
    is_batch = names <= leading and not trace.crossings
    counts = (sizes | counts) - {0, 1}
    yield from numbers_like_sizes(context.nodes(graph), counts, is_batch=is_batch)
    yield from stated_sizes(graph, trace, sizes)


def _product(sizes: Iterable[object]) -> int:
    return math.prod(size for size in sizes if isinstance(size, int))


def _has_weights_that_sum_to_one(node: ir.Node) -> bool:
    """A product with a Softmax is a mean, also through a guard or a view."""
    sources = list(node.predecessors())
    for _ in range(4):
        if any(each.op_type == "Softmax" for each in sources):
            return True
        passes = Trait.MOVES_DATA | Trait.UNARY
        inner = [
            n for n in sources if traits(n) & passes or n.op_type in ("Where", "Mul", "Dropout")
        ]
        sources = [source for each in inner for source in each.predecessors()]
    return False


def _varying(graph: ir.Graph, context: Context) -> set[Value]:
    """The values that depend on an input, or on its shape."""
    found = set(graph.inputs) - {value for value in graph.inputs if context.const(value)}
    for node in context.nodes(graph):
        if context.subgraphs(node) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
            found.update(value for inner in context.subgraphs(node) for value in inner.inputs)
    return found
