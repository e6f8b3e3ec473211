import onnx
import pytest

import passwright
from support import assert_same, normal, operators, proto, run

DECODER = """g (float[N,S,4] x) => (float[N,S,6] logits, float[N,S,4] state)
{ state = Tanh(x)  logits = MatMul(state, w) }"""


def kept(model, **attrs):
    settings = {f"keep_last_position.{name}": value for name, value in attrs.items()}
    result = passwright.optimize(model, add=["keep_last_position"], settings=settings, verify=True)
    onnx.checker.check_model(result, full_check=True)
    return result


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("length", [1, 7])
def test_the_logits_are_computed_for_the_last_position_alone(opset, length):
    before = proto(DECODER, opset, w=normal(4, 6))
    after, x = kept(before), normal(2, length, 4)
    logits, state = run(before, x=x)
    assert_same([logits[:, -1:], state], run(after, x=x))
    assert operators(after) == ["Tanh", "Slice", "MatMul"]
    assert [each.name for each in after.graph.output] == ["logits", "state"]
    assert after.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    assert kept(after) == after


def test_other_users_of_a_cut_output_still_get_all_of_it():
    before = proto(DECODER, w=normal(4, 6))
    after, x = kept(before, outputs=["state"], axis=-3), normal(2, 3, 4)
    logits, state = run(before, x=x)
    assert_same([logits, state[-1:]], run(after, x=x))


@pytest.mark.parametrize(
    ("attrs", "message"),
    [({"outputs": ["scores"]}, "no output 'scores'; it has 'logits'"), ({"axis": 3}, "no axis 3")],
)
def test_a_mistake_is_named(attrs, message):
    with pytest.raises(passwright.UsageError, match=message):
        kept(proto(DECODER, w=normal(4, 6)), **attrs)
