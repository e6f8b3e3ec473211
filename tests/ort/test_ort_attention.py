import numpy as np
import onnxruntime
import pytest

import passwright
from standard.transformers.blocks import MASKS, Block, optimized, padded
from support import assert_same, normal, operators, proto, run

pytestmark = pytest.mark.slow

pytest.importorskip("passwright_ort")

RELEASE = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2])
CHOICES = [
    *((Block(mask), "Attention") for mask in MASKS),
    *((Block(mask, shared=2), "MultiHeadAttention") for mask in MASKS),
    *((Block(mask, cache=True, size=6), "MultiHeadAttention") for mask in MASKS),
    (Block(biased=False, heads=2, shared=2, size=4), "Attention"),
    (Block(rotated=8), "MultiHeadAttention"),
    (Block(rotated=4, own_positions=True), "MultiHeadAttention"),
    (Block(shared=1, rotated=8), "MultiHeadAttention"),
    (Block(shared=2, size=6), "MultiHeadAttention"),
    (Block(shared=2, rotated=8, cache=True), "GroupQueryAttention"),
]


@pytest.mark.parametrize(("block", "kernel"), CHOICES, ids=str)
def test_the_kernel_whose_limits_hold_is_chosen(block, kernel):
    found = operators(optimized(block.proto(), block.feeds(), target="ort"))
    assert [name for name in found if name.endswith(("Attention", "Softmax"))] == [kernel]
    assert found.count("RotaryEmbedding") == (2 if block.rotated else 0)


@pytest.mark.skipif(RELEASE < (1, 30), reason="GroupQueryAttention is always causal")
@pytest.mark.parametrize(
    ("block", "kernel"),
    [
        *((Block(mask, shared=2), "GroupQueryAttention") for mask in MASKS),
        (Block(shared=1, rotated=8), "GroupQueryAttention"),
        (Block(shared=2, size=6), "MultiHeadAttention"),
        (Block(shared=2, size=6, cache=True), "MultiHeadAttention"),
    ],
    ids=str,
)
def test_group_query_attention_on_request(block, kernel):
    settings = {"ort.fuse_attention.group_query": True}
    result = optimized(block.proto(), block.feeds(), target="ort", settings=settings)
    assert kernel in operators(result)


@pytest.mark.parametrize("query", ["B,8", "8", "B,2,3,2,4"])
def test_a_query_of_another_rank_is_left_alone(query):
    original = proto(
        f"""g (float[{query}] q, float[B,3,8] k) => (float[?,?,?] y)
        {{ a = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)  y = Relu(a) }}""",
        imports=', "com.microsoft" : 1',
    )
    assert operators(passwright.optimize(original, target="ort")) == operators(original)


@pytest.mark.parametrize("choices", [{"target": "ort"}, {"opset": 23}], ids=str)
def test_a_rotation_by_one_vector_of_angles(choices):
    original = proto(
        """g (float[1,2,1,4] x, float[2] angles) => (float[1,2,1,4] y)
        { d = Concat<axis=0>(angles, angles)  c = Cos(d)  s = Sin(d)
          a, b = Split<axis=3, num_outputs=2>(x)  n = Neg(b)  r = Concat<axis=3>(n, a)
          p = Mul(x, c)  q = Mul(r, s)  y = Add(p, q) }"""
    )
    feed = {"x": normal(1, 2, 1, 4), "angles": normal(2)}
    assert operators(optimized(original, [feed], **choices))[-1] == "RotaryEmbedding"


@pytest.mark.parametrize("choices", [{"target": "ort"}, {"opset": 23}], ids=str)
def test_a_decoder_matches_on_its_prompt_and_on_each_next_token(choices):
    block = Block(shared=2, rotated=8, cache=True)
    original = block.proto()
    fused = optimized(original, [], **choices)
    assert "Softmax" not in operators(fused)
    tokens, mask = normal(4, 9, 16), padded(4, 9)

    def generate(model):
        k = v = normal(4, 2, 0, 8)
        for start, end in [(0, 6), (6, 7), (7, 8), (8, 9)]:
            y, k, v = run(model, x=tokens[:, start:end], mask=mask[:, :end], past_k=k, past_v=v)
            yield [y, k, v]

    assert_same(list(generate(original)), list(generate(fused)))


def cross_attention(value_size):
    return proto(
        """g (float[B,S,8] a, float[B,T,8] b, float[B,T,WIDTH] c, float[B,1,1,T] mask)
            => (float[B,S,WIDTH] y)
        <int64[4] apart = {0, 0, 2, -1}, int64[3] joined = {0, 0, -1}>
        { q1 = Add(a, bq)  q2 = Reshape(q1, apart)  q = Transpose<perm=[0,2,1,3]>(q2)
          k1 = Add(b, bk)  k2 = Reshape(k1, apart)  k = Transpose<perm=[0,2,3,1]>(k2)
          v1 = Add(c, bv)  v2 = Reshape(v1, apart)  v = Transpose<perm=[0,2,1,3]>(v2)
          s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  o = MatMul(p, v)
          t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, joined) }""".replace(
            "WIDTH", str(2 * value_size)
        ),
        bq=normal(8), bk=normal(8, seed=1), bv=normal(2 * value_size, seed=2),
    )  # fmt: skip


@pytest.mark.parametrize("value_size", [4, 3])
def test_cross_attention_takes_its_biases_in(value_size):
    mask = np.where(padded(4, 5), 0, -1e4).astype(np.float32)[:, None, None] / 1000
    feed = {"a": normal(4, 3, 8), "b": normal(4, 5, 8), "c": normal(4, 5, 2 * value_size)}
    found = operators(optimized(cross_attention(value_size), [feed | {"mask": mask}], target="ort"))
    assert "MultiHeadAttention" in found
    assert not {"Add", "Transpose", "Reshape"} & set(found)


def test_one_projection_for_queries_keys_and_values():
    original = proto(
        """g (float[B,S,6] x) => (float[B,S,4] y)
        <int64[4] apart = {0, 0, 2, -1}, int64[3] joined = {0, 0, -1}, int64[3] n = {8, 8, 4}>
        { p0 = MatMul(x, w)  p1 = Add(p0, b)  q1, k1, v1 = Split<axis=2>(p1, n)
          q2 = Reshape(q1, apart)  q = Transpose<perm=[0,2,1,3]>(q2)
          k2 = Reshape(k1, apart)  k = Transpose<perm=[0,2,3,1]>(k2)
          v2 = Reshape(v1, apart)  v = Transpose<perm=[0,2,1,3]>(v2)
          s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, v)
          t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, joined) }""",
        w=normal(6, 20) / 2,
        b=normal(20),
    )
    assert operators(optimized(original, [{"x": normal(3, 5, 6)}], target="ort")) == ["Attention"]


@pytest.mark.parametrize("choices", [{"target": "ort"}, {"opset": 23}], ids=str)
def test_a_partial_rotation_with_the_heads_apart(choices):
    original = proto(
        """g (float[B,2,S,6] x, float[B,1,S,2] angles) => (float[B,2,S,6] y)
        <int64[2] parts = {4, 2}>
        { d = Concat<axis=-1>(angles, angles)  c = Cos(d)  s = Sin(d)
          head, rest = Split<axis=3>(x, parts)  a, b = Split<axis=3, num_outputs=2>(head)
          n = Neg(b)  r = Concat<axis=3>(n, a)  p = Mul(head, c)  q = Mul(r, s)  t = Add(p, q)
          y = Concat<axis=3>(t, rest) }"""
    )
    feed = {"x": normal(3, 2, 5, 6), "angles": normal(3, 1, 5, 2)}
    assert operators(optimized(original, [feed], **choices))[-1] == "RotaryEmbedding"


@pytest.mark.parametrize("choices", [{"target": "ort"}, {"opset": 23}], ids=str)
def test_attention_in_a_branch(choices):
    original = proto(
        """g (float[B,2,S,4] q, float[B,2,4,T] k, float[B,2,T,4] v, float[B,1,1,T] m, bool go)
            => (float[B,2,S,4] y)
        { y = If(go) <
            then_branch = a () => (float[B,2,S,4] o)
              { s = MatMul(q, k)  t = Add(s, m)  p = Softmax(t)  o = MatMul(p, v) },
            else_branch = b () => (float[B,2,S,4] n) { n = Neg(q) }> }"""
    )
    feed = {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 4, 5), "v": normal(2, 2, 5, 4)}
    feed |= {"m": normal(2, 1, 1, 5), "go": np.array(True)}
    result = str(optimized(original, [feed], **choices))
    assert "Attention" in result
    assert 'op_type: "Softmax"' not in result


def test_fixed_shapes():
    block = Block(shared=2, rotated=8)
    pinned = passwright.optimize(block.proto(), pin={"B": 4, "S": 7})
    result = optimized(pinned, [block.feed(4, 7)], target="ort")
    assert not {"Softmax", "Shape", "Neg"} & set(operators(result))
