import numpy as np
import onnx
import pytest

import passwright
import support
from support import assert_same, normal, proto

WEIGHTS = {
    "w": normal(8, 8, seed=1),
    "b": normal(8, seed=2),
    "token": normal(1, 1, 8, seed=3),
    "table": normal(1, 5, 8, seed=4),
    "biases": normal(2, 5, 5, seed=5),
    "filters": normal(2, 3, 3, 3, seed=6),
    "gates": normal(1, 4, 8, seed=7),
    "loops": normal(1, 4, 4, seed=8),
    "state": normal(1, 1, 4, seed=9),
}
TOKENS, IMAGE = "float[1,5,8] x", "float[1,3,4,4] x"
REGROUPED = "n = Shape<start=1, end=2>(x)  s = Concat<axis=0>(k, n)  y = Reshape(x, s)"
# What exporters write at a batch of 1: the input, the output's shape, the constants and the nodes.
EXPORTS = {
    "heads": (
        TOKENS,
        "1,5,8",
        "int64[4] s = {1,5,2,4}, int64[3] t = {1,5,8}",
        """r = Reshape(x, s)  q = Transpose<perm=[0,2,1,3]>(r)  k = Transpose<perm=[0,2,3,1]>(r)
        a = MatMul(q, k)  p = Softmax(a)  c = MatMul(p, q)  d = Transpose<perm=[0,2,1,3]>(c)
        y = Reshape(d, t)""",
    ),
    "rows": (
        TOKENS,
        "1,5,8",
        "int64[2] s = {5,8}, int64[3] t = {1,5,8}",
        "r = Reshape(x, s)  g = Gemm(r, w, b)  y = Reshape(g, t)",
    ),
    "heads_merged_with_the_batch": (
        TOKENS,
        "1,2,5,5",
        "int64[3] s = {5,2,4}, int64[4] t = {1,2,5,5}",
        """f = Transpose<perm=[1,0,2]>(x)  r = Reshape(f, s)  q = Transpose<perm=[1,0,2]>(r)
        k = Transpose<perm=[1,2,0]>(r)  a = MatMul(q, k)  m = Add(a, biases)  y = Reshape(m, t)""",
    ),
    "minus_one_elsewhere": (TOKENS, "1,10,4", "int64[3] s = {1,-1,4}", "y = Reshape(x, s)"),
    "minus_one_says_where": (
        TOKENS,
        "1,1,40",
        "int64[3] t = {-1,1,40}, int64[3] u = {1,-1,40}",
        "r = Reshape(x, u)  y = Reshape(r, t)",
    ),
    "class_token": (TOKENS, "1,6,8", "", "y = Concat<axis=1>(token, x)"),
    "first_token": (TOKENS, "1,8", "int64 i = {0}", "a = Add(x, table)  y = Gather<axis=1>(a, i)"),
    "squeezed": (
        TOKENS,
        "1,5,8",
        "int64[1] k = {0}",
        "s = Squeeze(x)  m = MatMul(s, w)  y = Unsqueeze(m, k)",
    ),
    "transpose_as_reshape": (
        TOKENS,
        "1,5,8",
        "int64[3] s = {5,1,8}",
        "r = Reshape(x, s)  p = Softmax<axis=0>(r)  y = Transpose<perm=[1,0,2]>(p)",
    ),
    "own_shape": (TOKENS, "1,5,8", "", "s = Shape(x)  e = Expand(b, s)  y = Mul(e, x)"),
    "indexed": (TOKENS, "1,2,8", "int64[1,2,2] i = {0,3, 0,1}", "y = GatherND(x, i)"),
    "indexed_flat": (
        TOKENS,
        "1,2,8",
        "int64[1,2] i = {3,1}",
        "f = Flatten<axis=2>(x)  y = Gather(f, i)",
    ),
    "recurrent": (
        TOKENS,
        "1,5,1,4",
        "",
        """t = Transpose<perm=[1,0,2]>(x)  r = RNN<hidden_size=4>(t, gates, loops, "", "", state)
        y = Transpose<perm=[2,0,1,3]>(r)""",
    ),
    "resized": (
        IMAGE,
        "1,72",
        "int64[4] s = {1,2,6,6}",
        """c = Conv(x, filters)  r = Resize(c, "", "", s)  y = Flatten(r)""",
    ),
}


def build(given, result, constants, nodes):
    weights = {name: array for name, array in WEIGHTS.items() if name in nodes}
    declared = f"<{constants}>" if constants else ""
    text = f"g ({given}) => (float[{result}] y) {declared} {{ {nodes} }}"
    return onnx.shape_inference.infer_shapes(proto(text, 17, **weights))


def dynamic(model, axes, **choices):
    settings = {"make_dynamic.axes": axes}
    return passwright.optimize(model, add="make_dynamic", settings=settings, **choices)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def assert_as_separate_runs(original, result, run):
    batch = normal(3, *dims(original.graph.input[0])[1:])
    singles = [support.run(original, x=sample[None])[0] for sample in batch]
    assert_same([np.concatenate(singles)], run(result, x=batch))


@pytest.mark.parametrize("passes", [None, []])
@pytest.mark.parametrize("name", EXPORTS)
def test_a_batch_gives_what_separate_runs_give(name, passes, run):
    model = build(*EXPORTS[name])
    result = dynamic(model, {"x:0": "batch"}, passes=passes)
    assert dims(result.graph.output[0]) == ["batch", *dims(model.graph.output[0])[1:]]
    assert_as_separate_runs(model, result, run)
    assert dynamic(result, {"x:0": "batch"}, passes=[]) == result


@pytest.mark.parametrize("name", EXPORTS)
def test_a_fixed_batch_can_be_changed(name, run):
    model = build(*EXPORTS[name])
    rest = dims(model.graph.input[0])[1:]
    result = passwright.optimize(model, input_shapes={"x": [3, *rest]})
    assert dims(result.graph.output[0]) == [3, *dims(model.graph.output[0])[1:]]
    assert_as_separate_runs(model, result, run)


def test_a_batch_and_a_length_can_both_be_freed(run):
    given, result, constants, nodes = EXPORTS["heads"]
    longer = build("float[3,7,8] x", "3,7,8", constants.replace("1,5", "3,7"), nodes)
    freed = dynamic(build(given, result, constants, nodes), {"x:0": "batch", "x:1": "length"})
    assert dims(freed.graph.output[0]) == ["batch", "length", 8]
    assert_same(run(longer, x=normal(3, 7, 8)), run(freed, x=normal(3, 7, 8)))


def test_a_batch_is_freed_beside_a_dynamic_length(run):
    constants = "int64[2] s = {-1,8}, int64[3] t = {1,-1,8}"
    model = build("float[1,S,8] x", "1,S,8", constants, EXPORTS["rows"][3])
    x = normal(3, 6, 8)
    assert_same([x @ WEIGHTS["w"] + WEIGHTS["b"]], run(dynamic(model, {"x:0": "N"}), x=x))


def test_an_image_size_is_followed_through_a_convolution(run):
    nodes = "c = Conv(x, filters)  r = Reshape(c, s)  y = ReduceMax<axes=[2], keepdims=0>(r)"
    freed = dynamic(build(IMAGE, "1,2", "int64[3] s = {1,2,4}", nodes), {"2": "H", "x:-1": "W"})
    larger = build("float[1,3,6,7] x", "1,2", "int64[3] s = {1,2,20}", nodes)
    assert_same(run(larger, x=normal(1, 3, 6, 7)), run(freed, x=normal(1, 3, 6, 7)))


def test_a_uniform_constant_follows_a_batch_of_two(run):
    constants = "float[2,2] c = {3,4, 3,4}"
    model = build("float[2,2] x", "2,4", constants, "a = Mul(x, c)  y = Concat<axis=1>(a, c)")
    [y] = run(dynamic(model, {"x:0": "N"}), x=np.full((3, 2), 2, np.float32))
    assert y.tolist() == [[6, 8, 3, 4]] * 3


@pytest.mark.parametrize(
    ("axis", "result", "constants", "nodes", "message"),
    [
        (0, "1,5,8", "", "y = Softmax<axis=0>(x)", "Softmax .*mixes the elements"),
        (0, "1,1,1", "", "y = ReduceMean(x)", "ReduceMean .*mixes the elements"),
        (0, "2,5,8", "", "y = Concat<axis=0>(x, x)", "Concat .*mixes the elements"),
        (0, "5,8", "int64 i = {0}", "y = Gather(x, i)", "Gather .*mixes the elements"),
        (0, "3,5,8", "int64[3] s = {3,5,8}", "y = Expand(x, s)", "Expand .*repeats the axis"),
        (0, "1,5,8", "", "y = RandomUniformLike(x)", "effect on that operator is not known"),
        (1, "1,5,8", "", "y = Add(x, table)", "'table', which fits only the present size"),
        (1, "1,8", "int64 i = {4}", "y = Gather<axis=1>(x, i)", "fit only the present size"),
        (1, "1,4,10", "int64[3] s = {1,4,10}", "y = Reshape(x, s)", "Reshape .*splits the axis"),
        (1, "8,5", "int64[1] k = {8}", REGROUPED, "Reshape .*splits the axis"),
        (2, "1,5,8", "", "y = MatMul(x, w)", "'w', which fits only the present size"),
        (
            1,
            "1,1,8",
            "int64[1] a = {1}, float k = {5}",
            "s = ReduceSum(x, a)  y = Div(s, k)",
            "Div .*divides a sum",
        ),
        (
            1,
            "1,1,8",
            "int64[1] a = {1}, float k = {0.2}",
            "s = ReduceSum(x, a)  y = Mul(k, s)",
            "Mul .*divides a sum",
        ),
        (3, "1,5,8", "", "y = Neg(x)", r"'x' has the shape \[1,5,8\]"),
        ("first", "1,5,8", "", "y = Neg(x)", "the number of an axis"),
    ],
)
def test_what_is_not_sure_is_refused_by_name(axis, result, constants, nodes, message):
    with pytest.raises(passwright.UsageError, match=message):
        dynamic(build(TOKENS, result, constants, nodes), {f"x:{axis}": "N"})


def test_an_input_that_must_follow_is_named():
    model = build(f"{TOKENS}, float[1,5,8] z", "1,10,8", "", "y = Concat<axis=1>(x, z)")
    with pytest.raises(passwright.UsageError, match="input 'z', whose axis 0 is fixed"):
        dynamic(model, {"x:0": "N"})
    with pytest.raises(passwright.UsageError, match="axes that would differ in size"):
        dynamic(model, {"x:0": "N", "z:0": "M"})


def test_equal_sizes_do_not_overrule_a_computed_target():
    nodes = "n = Shape<end=1>(x)  s = Concat<axis=0>(two, n)  y = Reshape(x, s)"
    with pytest.raises(passwright.UsageError, match="regroups the elements"):
        dynamic(build("float[2,2] x", "2,2", "int64[1] two = {2}", nodes), {"x:0": "N"})


def test_a_dynamic_axis_takes_the_new_name():
    result = dynamic(build("float[N,8] x", "N,8", "", "y = Neg(x)"), {"x:0": "batch"})
    assert dims(result.graph.input[0]) == dims(result.graph.output[0]) == ["batch", 8]


def test_a_size_that_is_used_as_a_number_stays_that_of_one_sample(run):
    model = build(TOKENS, "1,5,8", "", "n = Size(x)  f = Cast<to=1>(n)  y = Div(x, f)")
    x = normal(3, 5, 8)
    assert_same([x / 40], run(dynamic(model, {"x:0": "N"}), x=x))
