"""Gemm and Einsum, as MatMul."""

from passwright import Builder, Value, rule
from passwright_standard.legalize.operands import need_floats, scaled, transposed


@rule("Gemm(a, b, c, alpha=alpha, beta=beta, transA=turn_a, transB=turn_b)")
def gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value | None,
    alpha: float,
    beta: float,
    turn_a: int,
    turn_b: int,
) -> Value:
    """Gemm(a, b, c) → alpha * MatMul(a, b) + beta * c"""
    if (alpha, beta) != (1, 1):
        need_floats(a, "a scaled Gemm")
    a = transposed(op, a, [1, 0] if turn_a else [0, 1])
    b = transposed(op, b, [1, 0] if turn_b else [0, 1])
    product = scaled(op, op.MatMul(a, b), alpha)
    return product if c is None or beta == 0 else op.Add(product, scaled(op, c, beta))


DECOMPOSITIONS = [gemm]
