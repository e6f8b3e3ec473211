import pytest

import passwright
from passwright._rewrite.body_inference import open_workspace
from support import assert_same, model, normal, operators, proto, run


@pytest.mark.parametrize(
    ("given", "stored", "believed"),
    [
        ("N,2,3", "N,6", "(N, 6)"),
        ("4,2,3", "4,6", "(4, 6)"),
        ("N,2,3", "1,2,3", "(?0, 2, 3)"),
        ("N,2,3", "4,6", "(?0, ?1)"),
        ("4,2,3", "1,2,3", "(?0, 2, 3)"),
        ("N,S,3", "N,7,3", "(N, ?0, 3)"),
    ],
)
def test_an_unknown_operators_shape_counts_as_far_as_its_input_agrees(given, stored, believed):
    text = (
        f"g (float[{given}] x) => (float[] y) <float[{stored}] a> {{ a = acme.Op(x)  y = Neg(a) }}"
    )
    source = model(text, imports=', "acme" : 1')
    assert str(open_workspace(source).shapes[source.graph[0].outputs[0]].shape) == believed


@pytest.mark.parametrize(
    ("name", "are_equal"), [("None", False), ("dynamic", False), ("Unknown", False), ("N", True)]
)
def test_placeholder_names_tie_nothing_together(name, are_equal):
    source = model(f"g (float[{name},{name}] x) => (float[] y) {{ y = MatMul(x, x) }}")
    rows, columns = open_workspace(source).shapes[source.graph.inputs[0]].shape
    assert (rows == columns) == are_equal


@pytest.mark.parametrize(
    "middle",
    [
        "c = Mul(x, b)  features = Identity(c)",
        "features = Mul(x, b)  c = Mul(x, b)",
        "c = Mul(x, b)  features = Mul(x, b)",
        "c = Mul(x, b)  n = Neg(c)  features = Neg(n)",
    ],
)
def test_a_stale_output_shape_never_reaches_an_inner_value(middle):
    source = proto(
        "g (float[N,2] x, float[1,2] k) => (float[1,2] features, float[?,2] z)"
        f"{{ a = Relu(k)  b = Sin(a)  {middle}  d = Tanh(c)  e = Cos(d)  z = Neg(e) }}"
    )
    result, feed = passwright.optimize(source), {"x": normal(3, 2), "k": normal(1, 2)}
    assert not any("features" in node.input for node in result.graph.node)
    assert_same(run(source, **feed), run(result, **feed))
    assert passwright.optimize(result) == result


def test_an_output_shape_that_is_right_costs_no_node():
    source = proto(
        "g (float[N,2] x) => (float[N,2] y, float[N,2] z) { c = Sin(x)  y = Identity(c)  z = Cos(c) }"
    )
    assert operators(passwright.optimize(source)) == ["Sin", "Cos"]


@pytest.mark.parametrize(
    "failing",
    ["Concat<axis = 0>(x, w)", "Max(x, w)", "Where(c, x, w)", "MaxPool<kernel_shape = [2, 2]>(x)"],
)
def test_a_branch_that_cannot_run_at_the_pinned_shape_goes(failing):
    source = proto(
        "g (float[N,M] x, bool c) => (float[?,?] y) <float[1,4] w = {1, 2, 3, 4}> { y = If(c) <"
        f"then_branch = a () => (float[?,?] u) {{ u = {failing} }}, else_branch = b () => (float[?,?] v) {{ v = Neg(x) }}> }}"
    )
    assert operators(passwright.optimize(source, input_shapes={"x": [3, 3]})) == ["Neg"]
