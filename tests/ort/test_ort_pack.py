import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from standard.transformers.blocks import Block, optimized
from support import assert_same, command, normal, operators, proto, run

pytest.importorskip("passwright_ort")

ON_REQUEST = ["ort.fuse_skip_layer_normalization", "ort.fuse_embed_layer_normalization"]


def normalized(source, result):
    return """
        @mean = ReduceMean<axes=[-1]>($)  @centred = Sub($, @mean)  @square = Pow(@centred, two)
        @variance = ReduceMean<axes=[-1]>(@square)  @spread = Add(@variance, epsilon)
        @root = Sqrt(@spread)  @unit = Div(@centred, @root)  @scaled = Mul(@unit, gamma)
        @ = Add(@scaled, beta)
    """.replace("$", source).replace("@", result)


def encoder():
    """Embeddings and a feed-forward layer, in an opset without LayerNormalization."""
    return proto(
        f"""g (int64[B,S] ids, int64[B,S] kinds, int64[1,S] places) => (float[B,S,8] y)
        <float two = {{2}}, float epsilon = {{1e-5}}, float one = {{1}}, float half = {{0.5}},
         float root = {{1.41421356}}>
        {{ a = Gather(words, ids)  b = Gather(segments, kinds)  c = Gather(positions, places)
           ab = Add(a, b)  abc = Add(ab, c)  {normalized("abc", "h")}
           up = MatMul(h, w)  u = Add(up, bias)  d = Div(u, root)  e = Erf(d)  f = Add(e, one)
           g = Mul(u, f)  gelu = Mul(g, half)  down = MatMul(gelu, w)  biased = Add(bias, down)
           sum = Add(biased, h)  {normalized("sum", "y")} }}""",
        opset=11,
        words=normal(9, 8), segments=normal(2, 8, seed=1), positions=normal(3, 8, seed=2),
        gamma=normal(8, seed=3), beta=normal(8, seed=4), w=normal(8, 8), bias=normal(8, seed=5),
    )  # fmt: skip


# Gather counts negative ids from the back, and a sequence may be longer than the table.
TOKENS = {
    "ids": np.array([[0, 8, -1, 3], [-9, 2, 2, 5]]),
    "kinds": np.array([[0, 1, -1, 0], [1, 1, 0, -2]]),
    "places": np.array([[2, 0, -1, 1]]),
}


def test_an_old_opset_is_raised_for_layer_normalization():
    result = optimized(encoder(), [TOKENS], target="ort")
    assert {each.domain: each.version for each in result.opset_import}[""] == 17
    assert operators(result)[-6:] == [
        "LayerNormalization", "MatMul", "BiasGelu", "MatMul", "Sum", "LayerNormalization"
    ]  # fmt: skip


def test_a_model_that_cannot_be_raised_keeps_its_opset():
    original = encoder()
    original.graph.node.append(onnx.helper.make_node("Dropout", ["y"], ["same", "mask"]))
    original.graph.output.append(onnx.helper.make_tensor_value_info("mask", 9, ["B", "S", 8]))
    model = ir.from_proto(original)
    report = passwright.build_pipeline(target="ort").run(model)
    assert model.opset_imports[""] == 11
    assert any("cannot convert to opset 17: Dropout" in each for each in report.warnings)


def test_a_conversion_that_the_user_skips_does_not_run():
    model = ir.from_proto(encoder())
    passwright.build_pipeline(target="ort", skip="convert_opset").run(model)
    assert model.opset_imports[""] == 11


def test_opset_23_keeps_a_layer_normalization_whole():
    found = operators(optimized(encoder(), [TOKENS], target="ort", opset=23))
    assert (found.count("LayerNormalization"), found.count("RMSNormalization")) == (2, 0)


def test_an_opset_that_the_user_chose_stays():
    result = optimized(encoder(), [TOKENS], target="ort", opset=13)
    assert {each.domain: each.version for each in result.opset_import}[""] == 13
    assert operators(result).count("ReduceMean") == 4


@pytest.mark.parametrize("skip", ["", "ort.raise_opset"])
def test_the_fusions_on_request(skip):
    found = operators(optimized(encoder(), [TOKENS], target="ort", add=ON_REQUEST, skip=skip))
    assert found[-5:] == [
        "EmbedLayerNormalization", "MatMul", "BiasGelu", "MatMul", "SkipLayerNormalization"
    ]  # fmt: skip


@pytest.mark.parametrize("columns", [(), (5,)])
@pytest.mark.parametrize("kind", [np.uint8, np.int8])
def test_a_dynamically_quantized_product(columns, kind):
    original = proto(
        """g (float[B,S,4] x) => (float[B,S,5] y)
        { a, a_scale, a_zero = DynamicQuantizeLinear(x)  p = MatMulInteger(a, w, a_zero, w_zero)
          f = Cast<to=1>(p)  scale = Mul(a_scale, w_scale)  m = Mul(f, scale)  y = Add(bias, m) }""",
        w=np.arange(20).reshape(4, 5).astype(kind),
        w_zero=np.full(columns, 3, kind),
        w_scale=np.array(np.abs(normal(5))[: 5 if columns else 1].reshape(columns)),
        bias=normal(5),
    )
    result = optimized(original, [{"x": normal(2, 3, 4)}], target="ort")
    assert operators(result) == ["DynamicQuantizeLinear", "MatMulIntegerToFloat"]


class SpellOut(passwright.Pass, name="test.spell_out"):
    def run(self, model, context):
        nodes = [node for node in context.nodes() if node.domain == "com.microsoft"]
        return sum(context.rewrite(n, lambda op, n=n: op.inline(n)) for n in nodes)


@pytest.mark.parametrize(
    "block",
    [
        Block(),
        Block(shared=2, rotated=8),
        Block("guarded", shared=2, size=16, rotated=16, cache=True),
        Block(rotated=4, own_positions=True),
        Block(shared=2, cache=True),
        None,
    ],
    ids=str,
)
def test_reference_bodies_agree_with_the_kernels(block):
    original, feed = (
        (block.proto(), block.feed(4, 6, 3 * block.cache)) if block else (encoder(), TOKENS)
    )
    fused = optimized(original, [], target="ort", add=ON_REQUEST)
    expected, model = run(fused, **feed), ir.from_proto(fused)
    passwright.Pipeline(["ort.fuse_quick_gelu", SpellOut()]).run(model)
    assert not any(node.domain for node in model.graph)
    assert_same(expected, run(model, **feed))


def test_the_command_verifies_and_writes_the_same_bytes_each_time(tmp_path):
    onnx.save(Block(shared=2, rotated=8).proto(), tmp_path / "in.onnx")
    for name in "ab":
        arguments = tmp_path / "in.onnx", "-o", tmp_path / f"{name}.onnx", "--target", "ort"
        done = command("optimize", *arguments, "--verify")
        assert done.returncode == 0, done.stderr
        assert "need onnxruntime 1.23 or later" in done.stdout + done.stderr
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_fusions_outside_attention_take_empty_inputs():
    original = proto(
        """g (float[B,S,4] x) => (float[B,S,4] y, float[B,S,S] z)
        <float two = {2}, float epsilon = {1e-5}, int64[1] last = {-1}>
        { a = Add(x, bias)  g = Gelu(a)  s = Sigmoid(g)  silu = Mul(g, s)  sum = Add(silu, x)
          p = Pow(sum, two)  m = ReduceMean(p, last)  e = Add(m, epsilon)  r = Sqrt(e)
          d = Div(sum, r)  y = Mul(d, bias)  t = Transpose<perm=[0,2,1]>(x)  z = MatMul(y, t) }""",
        opset=20,
        bias=normal(4),
    )
    feeds = [{"x": normal(*sizes, 4)} for sizes in [(0, 3), (2, 0), (2, 3)]]
    assert operators(optimized(original, feeds, target="ort")) == [
        "BiasGelu", "QuickGelu", "SkipSimplifiedLayerNormalization", "FusedMatMul"
    ]  # fmt: skip
