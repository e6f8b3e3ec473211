import numpy as np
import onnx
import pytest

import passwright
from support import assert_same, normal, operators, proto

WEIGHTS = {
    "table": normal(50, 8, seed=1),
    "places": normal(1, 80, 8, seed=2),
    "taps": normal(8, 8, 3, seed=3),
    **{f"w{name}": normal(8, 8, seed=seed) / 2 for seed, name in enumerate("qkvo", 4)},
}
CONSTANTS = """<int64[4] apart = {0,0,2,4}, int64[3] joined = {0,0,8}, int64[2] middle = {1,2},
    int64[1] front = {0}, int64[1] second = {1}, int64[1] third = {2}, int64 first = {0},
    float one = {1}, float zero = {0}, float tiny = {1e-9}, float low = {%s}>"""
START = """e = Gather(table, ids)  n = Shape<start=1>(ids)  p = Slice(places, front, n, second)
    h0 = Add(e, p)  m = Cast<to=1>(mask)  wide = Unsqueeze(m, middle)"""
ADDED = "hidden = Sub(one, wide)  bias = Mul(hidden, low)"
CHOSEN = "keep = Cast<to=9>(wide)  bias = Where(keep, zero, low)"
ENDS = {
    "tokens": ("B,S,8", "y = Tanh(h2)"),
    "first": ("B,8", "c = Gather<axis=1>(h2, first)  y = Tanh(c)"),
    "mean": (
        "B,8",
        """u = Unsqueeze(m, third)  sizes = Shape(h2)  x = Expand(u, sizes)  z = Mul(h2, x)
        t = ReduceSum<keepdims=0>(z, second)  c = ReduceSum<keepdims=0>(x, second)
        d = Max(c, tiny)  y = Div(t, d)""",
    ),
    "max": (
        "B,8",
        """u = Unsqueeze(m, third)  pad = Equal(u, zero)  z = Where(pad, low, h2)
        y = ReduceMax<axes=[1], keepdims=0>(z)""",
    ),
    "product": ("B,1,8", "u = Unsqueeze(m, second)  y = MatMul(u, h2)"),
    "plain_mean": ("B,8", "y = ReduceMean<axes=[1], keepdims=0>(h2)"),
    "turned": ("S,B,8", "y = Transpose<perm=[1,0,2]>(h2)"),
    "convolved": ("B,8,S", "t = Transpose<perm=[0,2,1]>(h2)  y = Conv<pads=[1,1]>(t, taps)"),
}


def layer(i, bias):
    heads = " ".join(
        f"{x}{i} = MatMul(h{i}, w{x})  {x}r{i} = Reshape({x}{i}, apart)"
        f"  {x}t{i} = Transpose<perm=[0,2,{last}]>({x}r{i})"
        for x, last in (("q", "1,3"), ("k", "3,1"), ("v", "1,3"))
    )
    return f"""{heads}  s{i} = MatMul(qt{i}, kt{i})  b{i} = Add(s{i}, {bias})  a{i} = Softmax(b{i})
        c{i} = MatMul(a{i}, vt{i})  t{i} = Transpose<perm=[0,2,1,3]>(c{i})
        j{i} = Reshape(t{i}, joined)  o{i} = MatMul(j{i}, wo)  r{i} = Add(o{i}, h{i})
        h{i + 1} = Tanh(r{i})"""


def encoder(end="tokens", masking=ADDED, low="-10000", second_bias="bias", sizes="B,S"):
    result, nodes = ENDS[end]
    text = f"""g (int64[{sizes}] ids, int64[{sizes}] mask) => (float[{result.replace("B,S", sizes)}] y)
        {CONSTANTS % low} {{ {START} {masking} {layer(0, "bias")} {layer(1, second_bias)} {nodes} }}"""
    return proto(text, 17, **{name: array for name, array in WEIGHTS.items() if name in text})


def batch():
    """Rows in several groups: short, full, padded on the left, with a hole, and empty."""
    mask = (np.arange(80) < np.array([3, 80, 41, 70, 0, 9, 2])[:, None]).astype(np.int64)
    mask[[2, 6]] = mask[[2, 6], ::-1]
    mask[3, 5:30] = 0
    return {"ids": np.random.default_rng(0).integers(0, 50, mask.shape), "mask": mask}


def assert_same_where_real(run, model, result, feed):
    [expected], [actual] = run(model, **feed), run(result, **feed)
    assert actual.shape == expected.shape and np.isfinite(actual).all()
    assert_same([expected[feed["mask"] > 0]], [actual[feed["mask"] > 0]])
    return not np.allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("masking", "low"), [(ADDED, "-10000"), (CHOSEN, "-3.4e38")])
def test_real_tokens_are_right_and_padding_is_left_out(run, masking, low):
    model = encoder("tokens", masking, low)
    result = passwright.optimize(model, add="skip_padding")
    assert "Softmax" not in operators(result)
    assert assert_same_where_real(run, model, result, batch())
    assert passwright.optimize(result, add="skip_padding").graph.node == result.graph.node


def test_a_single_row_needs_no_loop(run):
    model = encoder(sizes="1,80")
    result = passwright.optimize(model, add="skip_padding")
    assert "Loop" not in operators(result)
    rows = [{name: x[row : row + 1] for name, x in batch().items()} for row in range(5)]
    skipped = [assert_same_where_real(run, model, result, row) for row in rows]
    assert skipped == [True, False, True, True, False]


def test_a_row_is_kept_whole_if_the_model_hides_other_positions_than_the_mask_says(run):
    backwards = (
        "s = Slice(wide, back, far, last, back)  hidden = Sub(one, s)  bias = Mul(hidden, low)"
    )
    model = encoder(masking=backwards)
    for name, number in ("back", -1), ("far", -(2**63)), ("last", 3):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([number]), name))
    assert_same_where_real(run, model, passwright.optimize(model, add="skip_padding"), batch())


@pytest.mark.parametrize("end", ["first", "mean", "max", "product"])
def test_pooled_results_are_exact_so_the_target_ort_skips_by_itself(run, end):
    model = encoder(end)
    result = passwright.optimize(model, target="ort")
    [loop] = [node for node in result.graph.node if node.op_type == "Loop"]
    assert sum(node.op_type.endswith("Attention") for node in loop.attribute[0].g.node) == 2
    assert_same(run(model, **batch()), run(result, **batch()))


@pytest.mark.parametrize("end", ["tokens", "plain_mean"])
def test_the_target_ort_leaves_padding_that_an_output_shows(end):
    assert "Loop" not in operators(passwright.optimize(encoder(end), target="ort"))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"low": "-3"}, "provably hides tokens from"),
        ({"masking": "bias = Mul(wide, low)"}, "provably hides tokens from"),
        ({"second_bias": "wide"}, "provably hides tokens from"),
        ({"end": "plain_mean"}, "ReduceMean .*reads padding, and mixes tokens"),
        ({"end": "convolved"}, "Conv .*reads padding, and mixes tokens"),
        ({"end": "turned"}, r"'y' does not start with \[batch, tokens\]"),
    ],
)
def test_an_encoder_whose_padding_counts_is_refused(choices, message):
    with pytest.raises(passwright.UsageError, match=f"cannot skip padding: .*{message}"):
        passwright.optimize(encoder(**choices), add="skip_padding")


@pytest.mark.slow
def test_verification_compares_the_real_tokens():
    result = passwright.optimize(encoder(), add="skip_padding", samples=[batch()], verify=True)
    assert "Loop" in operators(result)


def test_an_operator_that_is_to_be_avoided_prevents_it(run):
    model = encoder("mean")
    with pytest.raises(passwright.UsageError, match="cannot skip padding: Unique is to be avoided"):
        passwright.optimize(model, add="skip_padding", avoid="Unique")
    result = passwright.optimize(model, target="ort", avoid="Unique")
    assert "Loop" not in operators(result)
    assert_same(run(model, **batch()), run(result, **batch()))


def test_it_runs_without_the_default_passes_and_keeps_the_names_of_nodes(run):
    model = encoder()
    [layer] = [node for node in model.graph.node if node.output == ["o1"]]
    layer.name = "projection"
    result = passwright.optimize(model, passes=["skip_padding"])
    [loop] = [node for node in result.graph.node if node.op_type == "Loop"]
    assert "projection" in [node.name for node in loop.attribute[0].g.node]
    assert assert_same_where_real(run, model, result, batch())
