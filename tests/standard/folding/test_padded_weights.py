import numpy as np
import pytest

import passwright
from passwright import Builder, Const, Pipeline, Value, rule
from support import assert_same, normal, operators, proto, run


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_a_rule_that_pads_a_weight_leaves_no_pad(mode):
    @rule("Add(x, w)", may_grow=True)
    def widen(op: Builder, x: Value, w: Const):
        return op.Sub(x, op.Slice(op.Pad(w, [2, 0], None, [1], mode=mode), [0], [300], [1]))

    w, x = normal(400, 300), np.zeros((400, 300), np.float32)
    model = proto("g (float[400,300] x) => (float[400,300] y) { y = Add(x, w) }", 19, w=w)
    result = passwright.optimize(model, pipeline=Pipeline([widen]))
    assert operators(result) == ["Sub"]
    assert_same([-np.pad(w, [(0, 0), (2, 0)], mode)[:, :300]], run(result, x=x), 0)
