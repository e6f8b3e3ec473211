"""GroupQueryAttention takes the cache, and updates it in place."""

import numpy as np
import onnx
import onnxruntime
import pytest

import passwright
from standard.transformers.blocks import MASKS, Block, optimized, padded
from support import assert_same, normal, operators, proto, run, session

pytest.importorskip("passwright_ort")
RELEASE = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2])
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(RELEASE < (1, 32), reason="GroupQueryAttention lacks query_seqlens"),
]

IN_PLACE = "passwright.cache_in_place"
ONE_TOKEN_IN_BATCHES = {"ort.fuse_cached_attention.any_batch": False}
# A prompt, single tokens, and several tokens after a past.
STEPS = [(0, 4), (4, 5), (5, 8), (8, 9)]


def metadata(model):
    return {each.key for each in model.metadata_props}


def step_in_place(loaded, feed, buffers):
    binding = loaded.io_binding()
    binding.bind_output("y")
    for name, array in feed.items():
        binding.bind_cpu_input(name, np.ascontiguousarray(array))
    for name, array in buffers.items():
        value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
        binding.bind_ortvalue_input(f"past_{name}", value)
        binding.bind_ortvalue_output(f"all_{name}", value)
    loaded.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()


def assert_generates_in_place(original, result, groups, steps=STEPS, size=8):
    tokens, mask, loaded = normal(4, 9, 16), padded(4, 9), session(result)
    k = v = normal(4, groups, 0, size)
    buffers = {name: np.full((4, groups, 12, size), 1e3, np.float32) for name in "kv"}
    for start, end in steps:
        feed = {"x": tokens[:, start:end], "mask": mask[:, :end]}
        y, k, v = run(original, **feed, past_k=k, past_v=v)
        actual = step_in_place(loaded, feed, buffers)
        assert_same([y, k, v], [actual, *(each[:, :, :end] for each in buffers.values())])


@pytest.mark.parametrize("mask", [each for each in MASKS if each != "none"])
def test_any_mask_is_right_on_a_growing_cache_and_in_place(mask):
    block = Block(mask, shared=2, rotated=8, cache=True)
    result = optimized(block.proto(), block.feeds(), target="ort")
    [kernel] = [node for node in result.graph.node if node.op_type == "GroupQueryAttention"]
    assert [*kernel.input[3:5], *kernel.output[1:]] == ["past_k", "past_v", "all_k", "all_v"]
    # Only a mask that is proven causal needs no branch for the runs in which it is not.
    assert ("If" in operators(result)) == (mask != "guarded")
    assert IN_PLACE in metadata(result)
    assert_generates_in_place(block.proto(), result, groups=2)


@pytest.mark.parametrize("rotated", [32, 16, 0])
def test_the_kernel_rotates_and_takes_one_product(rotated):
    block = Block("guarded", shared=2, size=32, rotated=rotated, cache=True)
    result = optimized(block.proto(), block.feeds(), target="ort")
    assert operators(result).count("MatMul") == 1
    assert operators(result)[-1] == "GroupQueryAttention"
    assert "RotaryEmbedding" not in operators(result)
    assert_generates_in_place(block.proto(), result, groups=2, size=32)


def test_heads_that_share_nothing_are_updated_in_place_too():
    block = Block("guarded", cache=True)
    result = optimized(block.proto(), block.feeds(), target="ort")
    assert_generates_in_place(block.proto(), result, groups=4)


def test_a_mask_that_lets_one_later_key_through_is_not_taken_for_causal():
    original = Block("guarded", shared=2, cache=True).proto()
    [positions] = [node for node in original.graph.node if node.output == ["positions"]]
    positions.input[1] = "total"
    result = optimized(original, Block(shared=2, cache=True).feeds(), target="ort")
    assert "If" in operators(result)


@pytest.mark.parametrize("mask", ["minimum", "guarded", "padding"])
def test_one_token_in_batches_needs_no_branch_and_an_older_release(mask, tmp_path):
    block = Block(mask, shared=2, cache=True)
    feeds = [block.feed(4, 7), block.feed(4, 1, 6), block.feed(1, 3, 2)]
    result = optimized(block.proto(), feeds, target="ort", settings=ONE_TOKEN_IN_BATCHES)
    assert "If" not in operators(result)
    assert_generates_in_place(block.proto(), result, 2, [(0, 7), (7, 8), (8, 9)])
    onnx.save(block.proto(), tmp_path / "in.onnx")
    for settings, release in (ONE_TOKEN_IN_BATCHES, "1.30"), ({}, "1.32"):
        report = passwright.optimize_file(
            tmp_path / "in.onnx", tmp_path / "out.onnx", target="ort", settings=settings
        )
        assert report.notes == [
            f"the fusions of the target ort need onnxruntime {release} or later"
        ]


def cached(attention, inputs="float[B,1,S,T] bias", opset=18, kind="float", more="", **weights):
    return proto(
        f"""g ({kind}[B,8,S,8] heads,
               {kind}[B,2,P,8] past_k, {kind}[B,2,P,8] past_v, {inputs})
            => ({kind}[B,4,S,8] y, {kind}[B,2,?,8] all_k, {kind}[B,2,?,8] all_v {more})
        <int64[1] two = {{2}}, int64[5] wide = {{1,1,2,1,1}}, int64[4] flat = {{0,4,-1,8}},
         int64[3] parts = {{4,2,2}}>
        {{ q, k, v = Split<axis=1>(heads, parts)
           all_k = Concat<axis=2>(past_k, k)  all_v = Concat<axis=-2>(past_v, v)
           k1 = Unsqueeze(all_k, two)  k2 = Expand(k1, wide)  keys = Reshape(k2, flat)
           v1 = Unsqueeze(all_v, two)  v2 = Expand(v1, wide)  values = Reshape(v2, flat)
           {attention} }}""",
        opset,
        **weights,
    )


def feeds_with(mask_for, kind=np.float32):
    for batch, new, past in [(3, 4, 0), (3, 1, 5), (3, 3, 2), (1, 2, 3)]:
        sizes = {"heads": (8, new), "past_k": (2, past), "past_v": (2, past)}
        feed = {n: normal(batch, *size, 8, seed=len(n) + ord(n[-1])) for n, size in sizes.items()}
        yield {n: a.astype(kind) for n, a in feed.items()} | mask_for(batch, new, past + new)


def bias_of(fill, kind=np.float32):
    def make(batch, new, total):
        visible = np.tri(new, total, total - new, bool) & (padded(batch, total) == 1)[:, None, None]
        return {"bias": visible if kind is bool else np.where(visible, 0, fill).astype(kind)}

    return make


TURNED = "turned = Transpose<perm=[0,1,3,2]>(keys)  s = MatMul(q, turned)"
PLAIN = f"{TURNED}  m = Add(s, bias)  p = Softmax<axis=-1>(m)  y = MatMul(p, values)"


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e4, -1.0])
def test_a_bias_that_the_caller_gives_may_be_anything(fill):
    result = optimized(cached(PLAIN), feeds_with(bias_of(fill)), target="ort")
    assert "GroupQueryAttention" in operators(result)
    assert IN_PLACE not in metadata(result)


@pytest.mark.parametrize(
    ("kind", "bias"),
    [("bool", bias_of(0, bool)), ("float", bias_of(-np.inf)), ("float", bias_of(-3.4028235e38))],
)
def test_the_standard_attention_takes_the_cache_too(kind, bias):
    original = cached("y = Attention(q, keys, values, bias)", f"{kind}[B,1,S,T] bias", opset=23)
    found = operators(optimized(original, feeds_with(bias), target="ort"))
    assert "GroupQueryAttention" in found
    assert "Attention" not in found


@pytest.mark.parametrize(
    "attention",
    [
        PLAIN,
        f"""{TURNED}  m = Add(s, bias)  wider = Cast<to=1>(m)  p = Softmax<axis=-1>(wider)
            half = Cast<to=10>(p)  y = MatMul(half, values)""",
    ],
)
def test_float16(attention):
    original = cached(attention, "float16[B,1,S,T] bias", kind="float16")
    result = passwright.optimize(original, target="ort")
    assert "GroupQueryAttention" in operators(result)
    for feed in feeds_with(bias_of(-np.inf, np.float16), np.float16):
        assert_same(run(original, **feed), run(result, **feed), tolerance=1e-2)


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_converting_to_float16_leaves_no_cast_on_the_cache(keep_io_types):
    settings = {"convert_to_float16.keep_io_types": keep_io_types}
    original = Block("guarded", shared=2, cache=True).proto()
    result = passwright.optimize(
        original, target="ort", float16=True, settings=settings, verify=True
    )
    readers = {node.op_type for node in result.graph.node if "past_v" in node.input}
    assert readers - {"Shape"} == {"GroupQueryAttention"}


def test_a_mask_that_is_cut_to_the_length_of_the_keys():
    original = cached(
        f"""sizes = Shape(keys)  end = Gather(sizes, two)  bias = Slice(longer, zero, end, three)
            {PLAIN}""",
        "float[B,1,S,T] longer",
        zero=np.array([0]),
        three=np.array([3]),
    )
    feeds = feeds_with(lambda batch, new, total: {"longer": normal(batch, 1, new, total + 1)})
    assert "GroupQueryAttention" in operators(optimized(original, feeds, target="ort"))


def test_a_cache_that_another_node_reads_keeps_its_concat():
    original = cached(f"z = Neg(all_k)  {PLAIN}", more=", float[B,2,?,8] z")
    found = operators(optimized(original, feeds_with(bias_of(-9.0)), target="ort"))
    assert "MultiHeadAttention" in found


def test_a_mask_of_the_new_tokens_alone_does_not_tell_the_length_of_the_past():
    original = cached(
        f"""size = Shape<start=2, end=3>(past_k)  amounts = Concat<axis=0>(zero, size, zero, zero)
            whole = Pad(mask, amounts)  bias = Unsqueeze(whole, middle)  {PLAIN}""",
        "float[B,N] mask",
        zero=np.array([0]),
        middle=np.array([1, 2]),
    )
    feeds = feeds_with(lambda batch, new, total: {"mask": normal(batch, new)})
    assert IN_PLACE not in metadata(optimized(original, feeds, target="ort"))


def test_one_input_for_keys_and_values_may_start_empty():
    original = proto(
        """g (float[B,2,S,8] x, float[2,B,2,P,8] past) => (float[B,2,S,8] y, bool is_first)
        <int64 zero = {0}, int64 one = {1}, int64 three = {3}>
        { past_k = Gather(past, zero)  past_v = Gather(past, one)
          k = Concat<axis=2>(past_k, x)  v = Concat<axis=2>(past_v, x)
          turned = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(x, turned)  p = Softmax(s)
          y = MatMul(p, v)  sizes = Shape(past)  n = Gather(sizes, three)  is_first = Equal(n, zero) }"""
    )
    feeds = [{"x": normal(2, 2, 3, 8), "past": normal(2, 2, 2, past, 8)} for past in (0, 4)]
    optimized(original, feeds, target="ort")


@pytest.mark.parametrize(
    ("release", "any_batch", "kernel"),
    [
        ("1.23.2", False, "MultiHeadAttention"),
        ("1.31", True, "MultiHeadAttention"),
        ("1.30", False, "GroupQueryAttention"),
    ],
)
def test_the_result_suits_the_release_that_is_to_run_it(release, any_batch, kernel):
    settings = {"release": release, "any_batch": any_batch}
    settings = {f"ort.fuse_cached_attention.{name}": value for name, value in settings.items()}
    original = Block("guarded", shared=2, cache=True).proto()
    assert kernel in operators(passwright.optimize(original, target="ort", settings=settings))
