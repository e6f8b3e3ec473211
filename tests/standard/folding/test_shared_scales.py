import numpy as np
import pytest

import passwright
from support import assert_same, normal, proto, run


@pytest.mark.parametrize(
    ("other", "is_folded"),
    [
        ("n = MatMul(t, w)  d = Add(n, b)  q = Mul(d, k)", True),
        ("n = MatMul(t, w)  d = Add(b, n)  q = Div(d, eight)", True),
        ("n = MatMul(t, w)  d = Add(n, b)  q = Mul(d, eight)", False),
        ("n = MatMul(t, w)  q = Mul(n, k)", False),
        ("n = MatMul(t, w)  d = Add(n, b)  q = Div(k, d)", False),
        ("n = MatMul(t, w)  d = Add(n, b)  e = Mul(d, k)  q = Max(e, b)", False),
    ],
)
def test_a_factor_goes_into_shared_weights_only_if_every_user_has_it(other, is_folded):
    before = proto(
        f"""g (float[1,5,40] x, bool c) => (float[1,5,60] y) <float k = {{0.125}}, float eight = {{8}}>
        {{ y = If(c) <
            then_branch = a () => (float[1,5,60] p) {{ m = MatMul(x, w) s = Add(m, b) p = Mul(s, k) }},
            else_branch = b () => (float[1,5,60] q) {{ t = Relu(x)  {other} }}> }}""",
        w=normal(40, 60),
        b=normal(60),
    )
    after = passwright.optimize(before)
    assert ('op_type: "Mul"' not in str(after)) == is_folded
    assert after.ByteSize() < 1.1 * before.ByteSize()
    for c in True, False:
        feed = {"x": normal(1, 5, 40), "c": np.array(c)}
        assert_same(run(before, **feed), run(after, **feed))
