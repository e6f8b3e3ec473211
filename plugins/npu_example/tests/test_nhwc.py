import collections

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import passwright
from passwright.testing import check_pass


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32) / 2


def make(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}')
    arrays = {name: np.asarray(array) for name, array in weights.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


def lowered(model, **options):
    return check_pass(passwright.build_pipeline(target="npu-nhwc", **options), model)


def on_device(result):
    """The nodes of the one partition, which is all that the main graph holds."""
    [call] = result.graph
    return list(result.functions[call.op_identifier()])


def count(nodes):
    return collections.Counter(node.op_type for node in nodes)


def classifier(batch=1, gate="g = HardSigmoid<alpha = 0.25>(e)", mean="GlobalAveragePool(d)"):
    return make(
        f"""
        g (float[{batch},3,16,16] x) => (float[{batch},5] y) {{
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w, b)  r = Relu(a)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            c = Conv<group = 8, pads = [1, 1, 1, 1]>(p, depthwise)  d = HardSwish(c)
            m = {mean}  s = Conv(m, down)  h = Relu(s)  e = Conv(h, up, b)  {gate}
            scaled = Mul(d, g)  sum = Add(scaled, p)
            pooled = GlobalAveragePool(sum)  flat = Flatten(pooled)  y = Gemm<transB = 1>(flat, fc)
        }}""",
        w=normal(8, 3, 3, 3),
        b=normal(8),
        depthwise=normal(8, 1, 3, 3),
        down=normal(2, 8, 1, 1),
        up=normal(8, 2, 1, 1),
        fc=normal(5, 8),
        spatial=[-1, -2],
        zero=np.float32(0),
        six=np.float32(6),
        sixth=np.float32(1 / 6),
    )


def attention():
    return make(
        """
        g (float[1,2,6,4] q, float[1,2,6,4] k, float[1,2,6,4] v, float[1,1,6,6] mask)
            => (float[1,2,6,4] y) {
            turned = Transpose<perm = [0, 1, 3, 2]>(k)  product = MatMul(q, turned)
            scaled = Mul(product, half)  scores = Add(scaled, mask)
            weights = Softmax(scores)  y = MatMul(weights, v)
        }""",
        half=np.float32(0.5),
    )


def quantized():
    return make(
        """
        g (float[1,3,8,8] x) => (float[1,5] y) {
            xq = QuantizeLinear(x, scale, zero)  xd = DequantizeLinear(xq, scale, zero)
            wd = DequantizeLinear<axis = 0>(w, scales)  c = Conv<strides = [4, 4]>(xd, wd)
            cq = QuantizeLinear(c, scale, zero)  cd = DequantizeLinear(cq, scale, zero)
            flat = Flatten(cd)  fd = DequantizeLinear<axis = 0>(fc, fc_scales)
            y = Gemm<transB = 1>(flat, fd)
        }""",
        scale=np.float32(0.05),
        zero=np.int8(3),
        w=(normal(4, 3, 3, 3) * 60).astype(np.int8),
        scales=abs(normal(4)) / 50,
        fc=(normal(5, 16) * 60).astype(np.int8),
        fc_scales=abs(normal(5)) / 50,
    )


@pytest.mark.parametrize(
    "spelling",
    [
        {},
        {"gate": "g = Sigmoid(e)", "mean": "ReduceMean(d, spatial)"},
        {"gate": "clipped = Clip(e, zero, six)  g = Mul(clipped, sixth)"},
    ],
)
def test_a_classifier_runs_whole_and_only_its_input_is_transposed(spelling):
    nodes = on_device(lowered(classifier(**spelling)))
    assert [node.op_type for node in nodes[:5]] == [
        *("Transpose", "ConvBiasAct", "Pool", "ConvBiasAct", "SqueezeExcite")
    ]
    assert [nodes[index].attributes["act"].value for index in (1, 3)] == ["relu", "hard_swish"]
    assert count(nodes)["Transpose"] == 1


def test_the_layout_cancels_without_the_default_passes():
    result = lowered(classifier(), passes=[], skip="partition")
    assert count(result.graph)["Transpose"] == 1


def test_attention_is_one_kernel():
    assert count(on_device(lowered(attention()))) == {"Attention": 1}


def test_a_quantized_layer_computes_in_integers_and_no_weight_is_transposed_at_run_time():
    nodes = on_device(lowered(quantized()))
    [conv] = [node for node in nodes if node.op_type == "ConvBiasAct"]
    assert [value.dtype for value in (*conv.inputs[:2], *conv.outputs)] == [ir.DataType.INT8] * 3
    [product] = [node for node in nodes if node.op_type == "MatMul"]
    assert product.inputs[1].producer().op_type == "DequantizeLinear"


def test_a_convolution_that_no_kernel_takes_is_reported_with_the_reason():
    text = "g (float[1,2,12,12] x) => (float[1,2,4,4] y) { c = Conv(x, w)  y = Relu(c) }"
    model = ir.from_proto(make(text, w=normal(2, 2, 9, 9)))
    report = passwright.build_pipeline(target="npu-nhwc", skip="legalize").run(model)
    reason = report.details["placement"]["cpu_nodes"][0]["reason"]
    assert reason == "the convolution's kernel is more than 7 wide"


def test_without_pinned_shapes_no_kernel_lands_on_the_cpu():
    model = ir.from_proto(classifier("N"))
    report = passwright.build_pipeline(target="npu-nhwc").run(model)
    assert {node.domain for node in model.graph} == {""}
    assert "pin" in report.notes[-1]
    assert report.details["placement"]["cpu_nodes"][0]["reason"] == "a tensor's shape is dynamic"
    assert count(on_device(lowered(model, pin={"N": 2})))["ConvBiasAct"] == 2


@pytest.mark.parametrize("build", [classifier, attention, quantized])
def test_with_the_bodies_embedded_onnxruntime_runs_the_partition(build):
    original = build()
    result = lowered(original, add="embed_operator_bodies")
    assert any(node.op_identifier() in result.functions for node in on_device(result))
    feed = {
        each.name: normal(*(dim.dim_value for dim in each.type.tensor_type.shape.dim)) + index
        for index, each in enumerate(original.graph.input)
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected, actual = (
        onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
        for model in (original, ir.to_proto(result))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
