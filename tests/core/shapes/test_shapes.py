import itertools
import random

import numpy as np
import pytest

from passwright._rewrite.body_inference import open_workspace
from passwright._shapes import dims
from shape_check import check_facts, evaluate
from support import model

K = "<int64[1] k0 = {0}, int64[1] k1 = {1}, int64[1] k10 = {10}, int64[2] rest = {0, -1}>"


def shape_of(inputs, body, **options):
    source = model(f"g ({inputs}) => (float[] y) {K} {{ {body} }}", **options)
    return str(open_workspace(source).shapes[source.graph.outputs[0]].shape)


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[N] x, float[M] z", "y = Add(x, z)", "(broadcast(M, N),)"),
        ("float[N] x", "y = Slice(x, k0, k10)", "(min(10, N),)"),
        ("float[N] x", "s = Slice(x, k0, k10)  y = Add(s, x)", "(N,)"),
        ('float["?"] x, float[-1] z', "y = Concat<axis = 0>(x, z)", "(z[0] + x[0],)"),
        ("float[N,M,4] x", "y = Reshape(x, rest)", "(N, 4*M)"),
        ("float[N,1] x", "y = Squeeze(x)", "None"),
        ("float[N] x, int64[1] s = {7}", "y = Expand(x, s)", "(broadcast(?0, N),)"),
        ("float[N] x, float[M] z", "s = Shape(z)  y = Reshape(x, s)", "(?0,)"),
        (
            "float[1,1,4] x",
            "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)",
            "(1, 1, ?0)",  # runtimes give 2, and ONNX's inference 3
        ),
        (
            "float[1,1,5] x",
            "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
            "(1, 1, 3)",
        ),
    ],
)
def test_facts(inputs, body, expected):
    assert shape_of(inputs, body) == expected


def test_stored_shapes_count_only_for_unknown_operators():
    source = model(
        "g (float[N] x) => (float[] y) <float[5] a, float[N,7] b> { a = Neg(x)  b = acme.Op(a)  y = Neg(b) }",
        imports=', "acme" : 1',
    )
    shapes = open_workspace(source).shapes
    assert [str(shapes[node.outputs[0]].shape) for node in source.graph] == [
        "(N,)",
        "(N, 7)",
        "(N, 7)",
    ]


def test_what_a_branch_requires_holds_only_inside_it():
    source = model(
        f"""g (float[N,2] x, bool c) => (float[] y) {K} {{ y = If(c) <
        then_branch = a () => (float[] p) {{ p = Reshape(x, rest) }}, else_branch = b () => (float[] q) {{ q = Neg(x) }}> }}"""
    )
    assert dims.bounds(open_workspace(source).shapes[source.graph.inputs[0]].shape[0])[0] == 0


def test_the_bounds_of_one_result_are_not_anothers():
    source = model(
        """g (float[2] x, bool c) => (bool b, float[2] y) { b, y = If(c) <
        then_branch = t () => (bool p, float[2] q) { p = Not(c)  q = Neg(x) },
        else_branch = e () => (bool r, float[2] s) { r = Not(c)  s = Abs(x) }> }"""
    )
    assert check_facts(source, [{"x": np.float32([5, -5]), "c": np.array(True)}])


def test_slices_against_onnxruntime():
    bounds = [0, 1, 3, -1, -3, 2**63 - 1, -(2**63)]
    cuts = list(itertools.product(bounds, bounds, [1, 2, -1, -2]))
    constants = ", ".join(f"int64[1] k{i} = {{{n}}}" for i, n in enumerate([*bounds, 2, -2]))
    name = {n: f"k{i}" for i, n in enumerate([*bounds, 2, -2])}
    body = "".join(
        f"y{i} = Slice(x, {name[a]}, {name[b]}, k0, {name[c]})\n"
        for i, (a, b, c) in enumerate(cuts)
    )
    for declared, sizes in [("N", range(6)), *((str(n), [n]) for n in range(5))]:
        source = model(f"g (float[{declared}] x) => (float[?] y0) <{constants}> {{ {body} }}")
        feeds = [{"x": np.zeros(n, np.float32)} for n in sizes]
        assert check_facts(source, feeds) == (len(cuts) + 1) * len(feeds)


def test_expressions_mean_what_integers_do():
    rng = random.Random(0)
    for _ in range(2000):
        symbols = {dims.Symbol(name): rng.randrange(7) for name in "ab"}
        pool = [*((dims.of(s), n) for s, n in symbols.items()), *((n, n) for n in (-2, 1, 2, 3))]
        for _ in range(5):
            (p, x), (q, y), k = rng.choice(pool), rng.choice(pool), rng.randint(1, 6)
            dim, value = rng.choice(
                [
                    (p + q, x + y),
                    (p - q, x - y),
                    (p * q, x * y),
                    (dims.floordiv(p, k), x // k),
                    (dims.minimum(p, q), min(x, y)),
                    (dims.maximum(p, q), max(x, y)),
                ]
            )
            assert evaluate(dim, symbols) == value
            assert dims.bounds(dim)[0] <= value <= dims.bounds(dim)[1]
            assert all(low <= symbols[s] <= high for s, low, high in dims.consequences(dim, value))
            pool.append((dim, value))
