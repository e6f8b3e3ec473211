"""A session that keeps a loop's state in the runtime's process."""

import numpy as np
import pytest

from passwright import Session
from passwright._runtime.backend import Backend
from support import model

SUMMING = """g (float[2] x, float[2] scale, float[2] total) => (float[2] y, float[2] new_total)
{ scaled = Mul(x, scale)  new_total = Add(total, scaled)  y = Neg(new_total) }"""


@pytest.mark.parametrize("in_place", [False, True])
def test_state_and_unchanged_inputs_stay_until_the_next_first_step(in_place):
    carry = {"new_total": "total"}
    start = {"x": [1.0, 2.0], "scale": [10.0, 100.0], "total": np.zeros(2)}
    with Session(model(SUMMING), Backend()) as session:
        steps = [(start, True), ({"x": [3.0, 4.0]}, False), ({}, False), (start, True)]
        results = [
            session.step(feed, carry, is_first=is_first, in_place=in_place)[0]
            for feed, is_first in steps
        ]
    assert all(list(outputs) == ["y"] for outputs in results)
    totals = [(-outputs["y"]).tolist() for outputs in results]
    assert totals == [[10, 200], [40, 600], [70, 1000], [10, 200]]
