import numpy as np
import onnx_ir as ir
import pytest

import passwright
import passwright_standard
from passwright import rule
from standard.transformers.blocks import MASKS, Block, optimized
from support import ROOT, assert_same, normal, operators, proto, run

pytestmark = pytest.mark.slow

RECOGNIZERS = [name for name in passwright.default_registry() if name.startswith("recognize_")]
ASSUMING = {"add": "assume_nonempty", "settings": {"assume_nonempty.always": True}}
BLOCKS = [
    *(Block(mask) for mask in MASKS),
    Block(shared=2, rotated=8),
    Block("guarded for each head", shared=2),
    Block(shared=1, rotated=4, own_positions=True),
    Block("guarded", shared=2, rotated=8, cache=True),
]


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_opset_23_claims_attention_and_rotations(block):
    found = operators(optimized(block.proto(), block.feeds(), opset=23))
    assert found.count("Attention") == 1
    assert found.count("RotaryEmbedding") == (2 if block.rotated else 0)
    assert "Softmax" not in found
    assert block.cache or block.mask == "guarded for each head" or "Transpose" not in found


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_what_nobody_claims_is_put_back_no_worse(block):
    restored = optimized(block.proto(), block.feeds(), add=RECOGNIZERS)
    assert [each.domain for each in restored.opset_import] == [""]
    # Filled scores come back as an additive mask, which all layers share.
    allowed = len(passwright.optimize(block.proto()).graph.node) + ("filled" in block.mask)
    # So do cosines and sines, which are doubled separately once each is computed for half a row.
    assert len(restored.graph.node) <= allowed + bool(block.rotated)


def test_a_mask_for_each_head_gets_keys_for_each_head():
    """onnxruntime 1.23 takes such a mask only then."""
    result = passwright.optimize(Block("guarded for each head", shared=2).proto(), opset=23)
    [attention] = [node for node in ir.from_proto(result).graph if node.op_type == "Attention"]
    for repeated in attention.inputs[1:3]:
        assert repeated.producer().op_type == "Gather"
        assert repeated.producer().inputs[1].const_value.numpy().tolist() == [0, 0, 1, 1]


def test_an_older_opset_keeps_attention_spelt_out():
    block = Block(rotated=8)
    assert "Softmax" in operators(optimized(block.proto(), block.feeds(), opset=21))


@pytest.mark.parametrize(
    "middle",
    [
        "m = Where(keep, apart, low)  p = Softmax(m)  weights = Reshape(p, flat)",
        "m = Where(keep, apart, low)  back = Reshape(m, flat)  weights = Softmax(back)",
    ],
)
def test_batch_and_heads_as_one_axis(middle):
    original = proto(
        f"""g (float[6,5,4] q, float[6,4,5] k, float[6,5,4] v, float[6,5,5] bias,
               bool[2,1,1,5] keep) => (float[6,5,4] y)
        <int64[4] four = {{2, 3, 5, 5}}, int64[3] flat = {{6, 5, 5}}, float low = {{-3e38}}>
        {{ s = MatMul(q, k)  b = Add(s, bias)  apart = Reshape(b, four)  {middle}
           y = MatMul(weights, v) }}"""
    )
    sizes = {"q": (6, 5, 4), "k": (6, 4, 5), "v": (6, 5, 4), "bias": (6, 5, 5)}
    feed = {name: normal(*size, seed=ord(name[0])) for name, size in sizes.items()}
    feed["keep"] = np.array([[0, 1, 1, 0, 1], [0] * 5], bool).reshape(2, 1, 1, 5)
    assert "Softmax" not in operators(optimized(original, [feed], opset=23))


def test_attention_without_heads_is_claimed_or_put_back():
    original = proto(
        """g (float[B,S,4] q, float[B,4,T] k, float[B,T,6] v, float[B,1,T] m) => (float[B,S,6] y)
        { s = MatMul(q, k)  b = Add(s, m)  p = Softmax(b)  y = MatMul(p, v) }"""
    )
    feed = {"q": normal(2, 3, 4), "k": normal(2, 4, 5), "v": normal(2, 5, 6), "m": normal(2, 1, 5)}
    assert "Attention" in operators(optimized(original, [feed], opset=23))
    assert operators(optimized(original, [feed], add=RECOGNIZERS)) == operators(original)


def test_the_report_lists_the_assumptions():
    report = passwright.build_pipeline(opset=23).run(ir.from_proto(Block().proto()))
    assert "attention scores are finite before masking" in report.assumptions


def test_a_cache_is_not_assumed_to_hold_anything():
    original = proto(
        """g (float[B,P] past, float[B,S] x) => (float[B,T] y, bool first)
        <int64 zero = {0}, int64 one = {1}>
        { copy = Identity(past)  y = Concat<axis=1>(copy, x)
          sizes = Shape(past)  length = Gather(sizes, one)  first = Equal(length, zero) }"""
    )
    feed = {"past": normal(2, 0), "x": normal(2, 3)}
    result = optimized(original, [feed], **ASSUMING)
    assert_same(run(result, **feed)[1:], [np.array(True)])


def test_other_dimensions_are_assumed_to_hold_something():
    original = proto(
        """g (float[B] x) => (bool[1] empty) <int64 zero = {0}>
        { sizes = Shape(x)  empty = Equal(sizes, zero) }"""
    )
    assert "Equal" not in operators(optimized(original, [{"x": normal(2)}], **ASSUMING))
    assert "Equal" in operators(optimized(original, [{"x": normal(0)}], opset=23))


def test_the_example_in_the_docs_works():
    page = (ROOT / "docs/intermediate-operators.md").read_text(encoding="utf-8")
    example = {"__name__": __name__}
    exec(page.split("```python")[1].split("```")[0], example)
    passes = ["recognize_attention", example["FuseAttention"](), "restore_intermediates"]
    for mask, kept in ("none", "Attend"), ("padding", "Softmax"):
        model = ir.from_proto(passwright.optimize(Block(mask).proto()))
        passwright.Pipeline(passes).run(model)
        assert kept in operators(model)


def test_a_second_run_assumes_what_the_first_did():
    model, pipeline = ir.from_proto(Block().proto()), passwright.build_pipeline(opset=23)
    for _ in range(2):
        assert "no input has an empty dimension" in pipeline.run(model).assumptions


def test_shared_heads_come_back_with_the_operators_that_they_had():
    original = Block("padding", shared=2).proto()
    restored = optimized(original, [], add=RECOGNIZERS)
    assert sorted(operators(restored)) == sorted(operators(passwright.optimize(original)))


def test_opset_23_writes_the_standard_rms_normalization():
    original = proto(
        """g (float[B,4] x) => (float[B,4] y) <float two = {2}, float e = {1e-5}, int64[1] last = {-1}>
        { p = Pow(x, two)  m = ReduceMean(p, last)  a = Add(m, e)  r = Sqrt(a)
          d = Div(x, r)  y = Mul(d, scale) }""",
        scale=normal(4),
    )
    assert operators(optimized(original, [{"x": normal(2, 4)}], opset=23)) == ["RMSNormalization"]


def attention_and_hard_swish():
    return proto(
        """g (float[B,2,S,4] q, float[B,2,4,S] k) => (float[B,2,S,4] y)
        { s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, q)  h = HardSwish(o)  y = Neg(h) }"""
    )


class LowerHardSwish(passwright.RulePass, name="test.lower_hard_swish", stage="lower"):
    @rule("HardSwish(x)")
    def hard_swish(self, op, x):
        return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


class LowerSoftmax(
    passwright.RulePass, name="test.lower_softmax", stage="lower", after=["restore_intermediates"]
):
    @rule("Softmax(x, axis=-1)")
    def softmax(self, op, x):
        return op.Exp(op.LogSoftmax(x, axis=-1))


class Annotate(passwright.Pass, name="test.annotate", stage="lower"):
    def run(self, model, context):
        node = model.graph[-1]
        node.meta["device"] = node.metadata_props["device"] = "npu"
        node.inputs[0].metadata_props["range"] = "0..6"
        model.graph.metadata_props["calibrated"] = "yes"
        return 1


def with_pass(vendors):
    """The choices for `--opset 17` with one more pass."""
    registry = passwright.PassRegistry()
    passwright_standard.passwright_register_passes(registry)
    return {"opset": 17, "add": registry.add(vendors).name, "registry": registry}


def test_a_lowering_is_not_undone():
    feed = {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 4, 3)}
    result = optimized(attention_and_hard_swish(), [feed], **with_pass(LowerHardSwish))
    assert operators(result) == ["MatMul", "Softmax", "MatMul", "HardSigmoid", "Mul", "Neg"]


def test_a_lowering_can_wait_for_the_expanded_nodes():
    result = passwright.optimize(attention_and_hard_swish(), **with_pass(LowerSoftmax))
    assert "Softmax" not in operators(result)


def test_the_metadata_of_another_pass_survives():
    model = ir.from_proto(attention_and_hard_swish())
    passwright.build_pipeline(**with_pass(Annotate)).run(model)
    node = model.graph[-1]
    assert node.meta["device"] == node.metadata_props["device"] == "npu"
    assert node.inputs[0].metadata_props["range"] == "0..6"
    assert model.graph.metadata_props["calibrated"] == "yes"


def test_unclaimed_attention_keeps_its_names():
    result = passwright.optimize(attention_and_hard_swish(), opset=17)
    assert [node.output[0] for node in result.graph.node] == ["s", "p", "o", "h", "y"]
