"""A rule that rounds is refused wherever the last bit matters, however far away, and nowhere else."""

import numpy as np
import pytest

import passwright
from passwright import Pipeline, rule
from support import model, normal, operators

NUMBERS = "<float a = {3}, float one = {1}, float low = {-1}, float half = {0.5}, float two = {2}, int64 n = {2}, bool go = {1}>"


@rule("Div(x, 3)", rounds=True)
def by_product(op, x):
    return op.Mul(x, 1 / 3)


def fires(tail, output="float[?,?]", functions="", **weights):
    text = f"g (float[4,16] x, bool c) => ({output} y) {NUMBERS} {{ t = Div(x, a)  {tail} }} {functions}"
    source = model(text, imports=', "local" : 1', **weights)
    Pipeline([by_product]).run(source)
    return "Div" not in operators(source)


FAR = "v0 = Neg(t) " + " ".join(f"v{i + 1} = Neg(v{i})" for i in range(40))
LOOP = "y = Loop(n, go, t) <body = b (int64 i, bool k, float[4,16] v) => (bool l, float[4,16] w) { l = Identity(k)  w = Floor(v) }>"
BRANCH = "u = If(c) <then_branch = p () => (float[4,16] r) { r = Neg(t) }, else_branch = q () => (float[4,16] s) { s = Abs(x) }>"


@pytest.mark.parametrize(
    ("tail", "output"),
    [
        (f"{FAR} y = Floor(v40)", "float[?,?]"),
        ("y = QuantizeLinear(t, one)", "uint8[?,?]"),
        ("u = Sub(t, one)  y = NonZero(u)", "int64[?,?]"),
        ("y = Cast<to = 7>(t)", "int64[?,?]"),
        ("y = ArgMax(t)", "int64[?,?]"),
        ("y = Acos(t)", "float[?,?]"),
        ("u = Sub(one, t)  y = Sqrt(u)", "float[?,?]"),
        ("y = Pow(t, half)", "float[?,?]"),
        ("u = Abs(t)  l = Log(u)  y = Ceil(l)", "float[?,?]"),
        (f"{BRANCH} y = Round(u)", "float[?,?]"),
        (LOOP, "float[?,?]"),
    ],
)
def test_a_step_or_an_edge_blocks_the_rule(tail, output):
    assert not fires(tail, output)


def test_a_step_inside_a_function_blocks_the_rule():
    function = '<domain: "local", opset_import: ["" : 18]> f (p) => (q) { q = Floor(p) }'
    assert not fires("y = local.f(t)", functions=function)
    assert fires("y = local.f(t)", functions=function.replace("Floor", "Sin"))


@pytest.mark.parametrize(
    "tail",
    [
        "y = Tanh(t)",
        "u = Mul(t, t)  v = Add(u, one)  y = Sqrt(v)",
        "u = Clip(t, low, one)  y = Acos(u)",
        "y = Pow(t, two)",
        "s = Shape(t)  f = Cast<to = 1>(s)  r = Floor(f)  m = ReduceSum(r)  y = Mul(t, m)",
    ],
)
def test_smooth_users_do_not(tail):
    assert fires(tail)


@pytest.mark.parametrize(
    ("weights", "blurs"), [(normal(16, 16), True), (np.full((16, 16), 0.1, np.float32), False)]
)
def test_only_learned_weights_hide_the_last_bit(weights, blurs):
    assert fires("m = MatMul(t, w)  y = Floor(m)", w=weights) == blurs


def test_explain_names_the_step():
    source = model(f"g (float[4] x) => (float[4] y) {NUMBERS} {{ t = Div(x, a)  y = Floor(t) }}")
    [finding] = passwright.explain(source, "by_product", pipeline=Pipeline([by_product]))
    assert finding.reason == "the last bit matters: Floor rounds or compares the result"
