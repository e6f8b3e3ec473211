import numpy as np
import pytest

import passwright
from support import assert_same, normal, operators, proto, run

SAME = "h = Shape<end = 1>(a)  w = Shape<end = 1>(b)  same = Equal(h, w)"


def optimized(body, b="n,4", more=""):
    text = (
        f"g (float[n,4] a, float[{b}] b{more}) => (bool[1] same, float[?,?] y) {{ {SAME}  {body} }}"
    )
    return proto(text), passwright.optimize(proto(text))


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(a, b)",
        "y = Concat<axis = 1>(a, b)",
        "t = Transpose(a)  y = MatMul(t, b)",
        "y = Gemm<transA = 1>(a, b)",
        'y = Einsum<equation = "ij,ik->jk">(a, b)',
        "s = Shape(b)  y = Reshape(a, s)",
    ],
)
def test_a_name_ties_axes_that_the_graph_brings_together(body):
    assert "Equal" not in operators(optimized(body)[1])


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis = 0>(a, b)",
        "y = Gemm<transB = 1>(a, b)",
        "y = If(same) <then_branch = t () => (float[?,?] p) { p = Add(a, b) },"
        " else_branch = e () => (float[?,?] q) { q = Concat<axis = 0>(a, b) }>",
    ],
)
def test_a_name_alone_ties_nothing(body):
    source, result = optimized(body)
    feed = {"a": normal(2, 4), "b": normal(5, 4)}
    assert_same(run(source, **feed), run(result, **feed))


def test_a_tie_that_both_branches_make_holds():
    body = (
        "y = If(flag) <then_branch = t () => (float[?,?] p) { p = Add(a, b) },"
        " else_branch = e () => (float[?,?] q) { q = Mul(a, b) }>"
    )
    assert "Equal" not in operators(optimized(body, more=", bool flag")[1])


def test_two_axes_of_one_input_keep_their_own_sizes():
    source = proto("""g (float[batch,size,size] x) => (float[batch] y) <int64[2] axes = {1, 2}> {
        h = Shape<start = 1, end = 2>(x)  w = Shape<start = 2>(x)  n = Mul(h, w)  f = Cast<to = 1>(n)
        total = ReduceSum<keepdims = 0>(x, axes)  y = Div(total, f) }""")
    [mean] = run(passwright.optimize(source), x=np.ones((1, 2, 5), np.float32))
    assert mean.tolist() == [1]
