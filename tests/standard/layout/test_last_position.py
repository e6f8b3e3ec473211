import numpy as np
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


def test_each_branch_of_a_merged_decoder_multiplies_only_the_last_position():
    before = proto(
        """g (float[N,S,4] x, bool c) => (float[N,S,6] logits)
        { logits = If(c) <then_branch = a () => (float[N,S,6] p) { p = MatMul(x, w) },
            else_branch = b () => (float[N,S,6] q) { t = Softmax<axis=1>(x)  q = MatMul(t, w) }> }""",
        w=normal(4, 6),
    )
    after = kept(before)
    assert operators(after) == ["If"]
    assert [each.g.node[-1].op_type for each in after.graph.node[0].attribute] == ["MatMul"] * 2
    for c in True, False:
        feed = {"x": normal(2, 5, 4), "c": np.array(c)}
        assert_same([run(before, **feed)[0][:, -1:]], run(after, **feed))
    assert kept(after) == after


def quantized_head(product):
    return proto(
        f"""g (float[N,S,32] x) => (float[N,S,6] logits)
        {{ p = com.microsoft.{product}  logits = Add(p, bias) }}""",
        imports=', "com.microsoft" : 1',
        packed=np.arange(6 * 16, dtype=np.uint8).reshape(6, 1, 16),
        integers=np.ones((32, 6), np.int8),
        scales=normal(6),
        bias=normal(6, seed=1),
    )


def test_the_cut_goes_before_a_head_of_four_bits():
    before = quantized_head("MatMulNBits<K=32, N=6, block_size=32>(x, packed, scales)")
    after, x = kept(before), normal(2, 5, 32)
    assert operators(after) == ["Slice", "MatMulNBits", "Add"]
    assert_same([run(before, x=x)[0][:, -1:]], run(after, x=x))


def test_a_head_that_the_cut_cannot_pass_is_named(tmp_path):
    onnx.save(quantized_head("DynamicQuantizeMatMul(x, integers, scales)"), tmp_path / "in.onnx")
    report = passwright.optimize_file(
        tmp_path / "in.onnx", tmp_path / "out.onnx", add="keep_last_position"
    )
    assert "the cut cannot pass com.microsoft::DynamicQuantizeMatMul" in report.notes[0]


@pytest.mark.parametrize("declared", ["float[B,S,4]", "float[]", "float[B,1,4]"])
def test_the_cut_verifies_whatever_shape_the_output_declares(declared):
    model = proto(f"g (float[B,S,4] x) => ({declared} y) {{ t = Tanh(x)  y = Softmax(t) }}")
    result = passwright.optimize(model, add="keep_last_position", verify=True)
    assert run(result, x=normal(2, 5, 4))[0].shape == (2, 1, 4)
