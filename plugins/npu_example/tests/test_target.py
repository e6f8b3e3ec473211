from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import passwright
from passwright import Builder, Value, rule
from passwright.testing import check_pass
from passwright_npu_example.operators import ConvActivation

CLASSIFIER = """
<ir_version: 10, opset_import: ["" : 21]>
classifier (float[N,1,8,8] x) => (float[N,2] y)
<float[2,1,2,2] w = {1, -2, 3, -1, 2, 1, -1, 1}, int64[2] spatial = {2, 3}>
{
    t = Conv<strides = [2, 2]>(x, w)
    features = Relu(t)
    pooled = ReduceMean<keepdims = 0>(features, spatial)
    y = Softmax(pooled)
}
"""


def parse(text):
    return ir.from_proto(onnx.parser.parse_model(text))


def operators(model):
    return [node.op_type for node in model.graph]


def test_the_target_fuses_and_no_later_pass_undoes_it():
    result = check_pass(passwright.build_pipeline(target="npu"), CLASSIFIER)
    assert operators(result) == ["ConvActivation", "ReduceMean", "Softmax"]
    assert result.opset_imports == {"": 21, "com.example.npu": 1}
    assert operators(passwright.optimize(result)) == ["ConvActivation", "ReduceMean", "Softmax"]


def test_without_the_target_the_memory_must_be_given():
    with pytest.raises(passwright.UsageError, match="needs the attribute 'sram_kb'"):
        passwright.optimize(parse(CLASSIFIER), add="npu.fuse_conv_activation")


@pytest.mark.parametrize("extra", [[], ["embed_operator_bodies"]])
def test_the_sizes_of_the_weights_are_handed_on(extra):
    model = parse(CLASSIFIER)
    report = passwright.build_pipeline(target="npu", add=extra).run(model)
    assert model.graph.meta["npu.weight_bytes"] == [32]
    assert "the largest weights take 32 bytes on the chip" in report.notes


def test_the_standard_passes_add_no_unsupported_node():
    text = """
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[N,4] x) => (float[N,4] y) <float slope = {0.25}, float zero = {0}>
        { t = Tanh(x)  is_above = Greater(t, zero)  low = Mul(t, slope)  y = Where(is_above, t, low) }
    """
    assert operators(passwright.optimize(parse(text))) == ["Tanh", "LeakyRelu"]
    assert "LeakyRelu" not in operators(passwright.optimize(parse(text), target="npu"))


def test_the_fusion_needs_a_type_that_the_device_has():
    model = parse(CLASSIFIER.replace("float", "double"))
    assert operators(passwright.optimize(model, target="npu"))[:2] == ["Conv", "Relu"]


def test_the_report_needs_the_list():
    with pytest.raises(passwright.UsageError, match=r"graph attribute 'npu\.weight_bytes'"):
        passwright.optimize(parse(CLASSIFIER), passes="npu.report_memory")


def test_shapes_are_known_behind_the_operator():
    text = """
        <ir_version: 10, opset_import: ["" : 21, "com.example.npu" : 1]>
        g (float[N,1,8,8] x) => (float[N,1,4,4] y) <float[1,1,2,2] w = {1, -2, 3, -1}>
        {
            t = com.example.npu.ConvActivation<activation = "relu", strides = [2, 2]>(x, w)
            batch = Shape<end = 1>(x)
            rest = Constant<value_ints = [1, 4, 4]>()
            target = Concat<axis = 0>(batch, rest)
            same = Reshape(t, target)
            y = Tanh(same)
        }
    """
    assert operators(passwright.optimize(parse(text), target="npu")) == ["ConvActivation", "Tanh"]
    assert "Reshape" in operators(passwright.optimize(parse(text)))


def test_verification_catches_a_dropped_attribute():
    @rule("Relu(Conv(x, w, strides=_, **conv))")
    def drops_strides(op: Builder, x: Value, w: Value, conv: dict[str, Any]) -> Value:
        return op.call(ConvActivation, x, w, activation="relu", **conv)

    # With open sizes no shape gives the fault away, so only the outputs can.
    model = parse(CLASSIFIER.replace("8,8", "H,W"))
    pipeline = passwright.build_pipeline(target="npu")
    pipeline.insert(drops_strides, before="npu.fuse_conv_activation")
    with pytest.raises(passwright.VerificationError, match=r"(?s)different.*drops_strides"):
        passwright.optimize(model, pipeline=pipeline, verify=True)


def test_with_its_body_embedded_the_model_runs_anywhere():
    original = onnx.parser.parse_model(CLASSIFIER)
    result = passwright.optimize(original, target="npu", add="embed_operator_bodies")
    assert result.graph.node[0].domain == "com.example.npu"
    onnx.checker.check_model(result, full_check=True)
    feed = {"x": np.random.default_rng(0).random((2, 1, 8, 8), np.float32)}
    expected, actual = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
        for model in (original, result)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
