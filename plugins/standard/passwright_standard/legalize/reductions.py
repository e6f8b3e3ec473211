"""Global pools and compound reductions, as plain reductions."""

from passwright import Builder, Value, rank, rule


@rule("GlobalAveragePool(x)")
def global_average_pool(op: Builder, x: Value) -> Value:
    """GlobalAveragePool(x) → ReduceMean(x) over the spatial axes"""
    return op.ReduceMean(x, list(range(2, rank(x)))) if rank(x) > 2 else x


@rule("GlobalMaxPool(x)")
def global_max_pool(op: Builder, x: Value) -> Value:
    """GlobalMaxPool(x) → ReduceMax(x) over the spatial axes"""
    return op.ReduceMax(x, list(range(2, rank(x)))) if rank(x) > 2 else x


DECOMPOSITIONS = [global_average_pool, global_max_pool]
