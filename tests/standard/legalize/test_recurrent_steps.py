"""Recurrent layers, unrolled."""

import numpy as np
import pytest

import passwright
from support import assert_same, normal, operators, proto, run

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(name, settings, operands, results, steps=4, opset=18):
    ways, width = 1 + ("bidirectional" in settings), 5 * GATES[name]
    shapes = {"y": f"{steps},{ways},N,5", "last": f"{ways},N,5", "memory": f"{ways},N,5"}
    outputs = ", ".join(
        f"float[{shapes[each]}] {each}" for each in shapes if each in results.split(", ")
    )
    source = proto(
        f"""g (float[{steps},N,3] x, float[{ways},N,5] h, float[{ways},N,5] c) => ({outputs})
        {{ {results} = {name}<hidden_size = 5, {settings}>(x, w, r{operands}) }}""",
        opset=opset,
        w=normal(ways, width, 3),
        r=normal(ways, width, 5, seed=1) / 2,
        b=normal(ways, 2 * width, seed=2),
        full=np.int32([steps, steps]),
        uneven=np.int32([steps, 1]),
    )
    return source, {"h": normal(ways, 2, 5), "c": normal(ways, 2, 5, seed=3)}


@pytest.mark.parametrize(("steps", "opset"), [(1, 9), (4, 18)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("name", "settings", "operands", "results"),
    [
        ("LSTM", "", ', b, "", h, c', "y, last, memory"),
        ("LSTM", "", "", '"", last, memory'),
        ("LSTM", "", ", b, full", "y"),
        ("GRU", "", ', b, "", h', "y, last"),
        ("GRU", "", ", b", "y"),
        ("GRU", "linear_before_reset = 1, ", ', b, "", h', "y, last"),
        ("RNN", "", ', b, "", h', '"", last'),
    ],
)
def test_a_layer_is_unrolled(name, settings, operands, results, direction, steps, opset):
    settings += f'direction = "{direction}"'
    source, feed = layer(name, settings, operands, results, steps, opset)
    feed["x"] = normal(steps, 2, 3, seed=4)
    result = passwright.optimize(source, passes="legalize", avoid=name)
    assert name not in operators(result)
    assert_same(run(source, **feed), run(result, **feed))


@pytest.mark.parametrize(
    ("settings", "operands", "steps"),
    [
        ("clip = 0.5", "", 4),
        ("input_forget = 1", "", 4),
        ('activations = ["Sigmoid", "Relu", "Tanh"]', "", 4),
        ("layout = 0", ", b, uneven", 4),
        ("layout = 0", "", "T"),
    ],
)
def test_an_unusual_layer_stays(settings, operands, steps):
    source, _ = layer("LSTM", settings, operands, "y", 4)
    if steps == "T":
        for each in (source.graph.input[0], source.graph.output[0]):
            each.type.tensor_type.shape.dim[0].dim_param = "T"
    with pytest.raises(passwright.UsageError, match="cannot avoid LSTM"):
        passwright.optimize(source, passes="legalize", avoid="LSTM")
