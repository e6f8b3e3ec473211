import pytest

import passwright
from support import model


@pytest.mark.parametrize(("shape", "count"), [("[2]", 2), ("[1,2]", 1)])
def test_small_codes_stay_apart_since_qnn_would_give_them_one_scale(shape, count):
    original = model(f"""g (float{shape} x) => (float{shape} y)
        <int8{shape} a = {{1, 2}}, int8{shape} b = {{1, 2}}, float s = {{0.5}}, float t = {{2}}>
        {{ p = DequantizeLinear(a, s)  q = DequantizeLinear(b, t)  y = Sum(x, p, q) }}""")
    result = passwright.optimize(original)
    codes = {node.inputs[0] for node in result.graph if node.op_type == "DequantizeLinear"}
    assert len(codes) == count
