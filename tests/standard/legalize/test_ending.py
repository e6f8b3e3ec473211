"""`legalize` ends, and its work grows no faster than the model."""

import itertools

import numpy as np
import pytest

import passwright
from passwright._rewrite.replacement import Replacement
from support import normal, operators, proto, run

COPIES = {
    "of an input": "y = Relu(x)  z = Identity(x)",
    "of another output": "y = Relu(x)  z = Identity(y)",
    "twice": "y = Identity(x)  z = Identity(x)",
    "by equal nodes": "y = Relu(x)  z = Relu(x)",
    "by a node without effect": "y = Relu(x)  z = Cast<to = 1>(x)",
}


@pytest.mark.parametrize("nodes", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("choice", [{"avoid": "Identity"}, {"target": "npu-nhwc"}], ids=str)
def test_an_output_that_is_a_copy(nodes, choice):
    source = proto(f"g (float[2,3] x) => (float[2,3] y, float[2,3] z) {{ {nodes} }}")
    result, x = passwright.optimize(source, **choice), normal(2, 3)
    assert "Identity" not in operators(result)
    np.testing.assert_array_equal(run(result, x=x), run(source, x=x))


@pytest.fixture
def built(monkeypatch):
    """Counts the nodes that are built, which measures work without a clock."""
    counter, add = itertools.count(), Replacement.add
    monkeypatch.setattr(Replacement, "add", lambda self, node: (next(counter), add(self, node)))
    return counter


def test_a_mask_before_many_sums(built):
    sums = "".join(f"b{i} = Add(a{i}, x)  a{i + 1} = Add(b{i}, a{i})  " for i in range(400))
    nodes = f"s = MatMul(x, x)  a0 = Where(k, s, low)  {sums}  y = Softmax(a400)"
    source = proto(
        f"g (float[4,4] x, bool[4,4] k) => (float[4,4] y) {{ {nodes} }}", low=np.float32(-9)
    )
    with pytest.raises(passwright.UsageError, match="cannot avoid Where"):
        passwright.optimize(source, passes="legalize", avoid="Where,Gather,GatherElements")
    assert next(built) < 100


def test_decompositions_that_lead_to_each_other(built):
    source = proto("g (float[4] x) => (float[4] y) { y = Softplus(x) }")
    avoid = "Softplus,Relu,Max,Min,Clip,Abs,Div,Reciprocal,Where,Less,Greater"
    with pytest.raises(passwright.UsageError, match="cannot avoid Softplus"):
        passwright.optimize(source, passes="legalize", avoid=avoid)
    assert next(built) < 500


def test_loops_within_loops(built, monkeypatch):
    monkeypatch.setattr("passwright._rewrite.decomposition._MAX_NODES", 1000)
    inner = "inner (int64 j, bool e, float[2] u) => (bool f, float[2] v) { f = Identity(e)  v = Sin(u) }"
    outer = f"""outer (int64 i, bool c, float[2] s) => (bool d, float[2] t) {{
        d = Identity(c)  m = Add(n, i)  t = Loop(m, yes, s)<body = {inner}> }}"""
    text = f"g (float[2] x) => (float[2] y) {{ y = Loop(n, yes, x)<body = {outer}> }}"
    with pytest.raises(passwright.UsageError, match="cannot avoid Loop"):
        passwright.optimize(proto(text, n=np.array(100), yes=np.array(True)), avoid="Loop")
    assert next(built) < 3000
