"""An embedding and its transposed copy, stored once."""

import collections

import onnx_ir as ir

from passwright import FOLDED_FROM_KEY, Const, Context, Value, const
from passwright_standard._common.fingerprints import fingerprint
from passwright_standard._common.size_budget import folding_allowance


def tie_transposed_copies(graph: ir.Graph, context: Context) -> int:
    """Have products read a Transpose of an embedding in place of a stored copy of that.

    Runtimes compute the Transpose once, as they load the model. Returns the number of copies.
    """
    stored = [c for c in map(context.const, graph.initializers.values()) if c is not None]
    # A smaller Transpose would be folded again.
    least = folding_allowance(sum(each.nbytes for each in stored))
    large = [c for c in stored if c.ndim == 2 and c.dtype.kind == "f" and c.nbytes > 2 * least]
    embeddings = collections.defaultdict(list)
    for each in large:
        if _is_embedding(each.value):
            embeddings[each.dtype, each.shape[::-1]].append(each)
    return sum(
        any(
            _tie(context, graph, embedding, copy)
            for embedding in embeddings[copy.dtype, copy.shape]
        )
        for copy in large
        if _is_only_multiplied(context, copy.value)
    )


def may_be_tied(weights: Const) -> bool:
    """Whether these may be an embedding's transposed copy, which a factor would untie."""
    graph = weights.value.graph
    tables = graph.initializers.values() if graph is not None and weights.ndim == 2 else ()
    return any(
        (found := const(table)) and _start_alike(found, weights) and _is_embedding(table)
        for table in tables
        if table.const_value is not None and table.const_value.shape == weights.shape[::-1]
        if table is not weights.value
    )


def _is_embedding(table: Value) -> bool:
    return any(user.op_type == "Gather" and index == 0 for user, index in table.uses())


def _start_alike(first: Const, second: Const) -> bool:
    return bool(first.size and first.head().flat[0] == second.head().flat[0])


def _is_only_multiplied(context: Context, weights: Value) -> bool:
    uses = weights.uses()
    are_products = all(
        (user.domain, index) == ("", 1) and user.op_type in ("MatMul", "Gemm")
        for user, index in uses
    )
    return bool(uses) and are_products and not context.is_exposed(weights)


def _tie(context: Context, graph: ir.Graph, embedding: Const, copy: Const) -> bool:
    if embedding.value.name in copy.value.meta.get(FOLDED_FROM_KEY, ()):
        return False  # someone has asked for this copy
    if not _start_alike(embedding, copy):
        return False
    with context.dry_run(copy.value.consumers()[0]) as op:
        transposed = context.const(op.Transpose(embedding, perm=[1, 0]))
    if transposed is None or fingerprint(transposed) != fingerprint(copy):
        return False
    # A builder would fold the Transpose of a constant, so this node is made by hand.
    node = ir.node("Transpose", [embedding.value], {"perm": [1, 0]})
    node.outputs[0].name = context.fresh_name(f"{embedding.value.name}_transposed")
    graph.insert_before(graph[0], node)
    context.refresh()
    context.replace(copy.value, node.outputs[0])
    return True
