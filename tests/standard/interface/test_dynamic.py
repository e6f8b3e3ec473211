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
        (0, "1,5,8", "", "y = RandomUniformLike(x)", "effect on its axes that is not known"),
        (1, "1,5,8", "", "y = Add(x, table)", "'table', which fits only the present size"),
        (1, "1,8", "int64 i = {4}", "y = Gather<axis=1>(x, i)", "Gather .*has indices"),
        (1, "1,4,10", "int64[3] s = {1,4,10}", "y = Reshape(x, s)", "Reshape .*splits the axis"),
        (1, "8,5", "int64[1] k = {8}", REGROUPED, "Reshape .*splits the axis"),
        (2, "1,5,8", "", "y = MatMul(x, w)", "'w', which fits only the present size"),
        (
            1,
            "1,1,8",
            "int64[1] a = {1}, float k = {5}",
            "s = ReduceSum(x, a)  y = Div(s, k)",
            "Div .*combines a sum",
        ),
        (
            1,
            "1,1,8",
            "int64[1] a = {1}, float k = {0.2}",
            "s = ReduceSum(x, a)  y = Mul(k, s)",
            "Mul .*combines a sum",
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


SLICE = "int64[1] s = {%d}, int64[1] e = {%d}, int64[1] a = {1}"
AXIS, END = "int64[1] a = {1}", 2**63 - 1
POOLED = "p = GlobalAveragePool(x)"
# What exporters write for 16 tokens or pixels: the constants, the nodes, and the one at fault.
DERIVED = {
    "last": (SLICE % (15, END), "y = Slice(x, s, e, a)", "y"),
    "first_from_the_back": (SLICE % (-16, -15), "y = Slice(x, s, e, a)", "y"),
    "index_from_the_back": ("int64 i = {-16}", "y = Gather<axis=1>(x, i)", "y"),
    "sort": ("int64[1] k = {16}", "y, i = TopK<axis=1>(x, k)", "y"),
    "viewed_mean": (
        AXIS + ", float n = {16}",
        "s = ReduceSum(x, a) f = Flatten(s) y = Div(f, n)",
        "y",
    ),
    "scaled_terms": (AXIS + ", float k = {0.01875}", "m = Mul(x, k)  y = ReduceSum(m, a)", "m"),
    "variance": ("float k = {1.0666667}", "m = ReduceMean<axes=[1]>(x)  y = Mul(m, k)", "y"),
    "any_factor": ("float k = {1.6}", "y = Mul(x, k)", "y"),
    "from_the_end": ("int64 k = {15}", "i = ArgMax<axis=1>(x)  y = Sub(k, i)", "y"),
    "filled_up": ("int64[6] p = {0,0,0, 0,16,0}", "y = Pad(x, p)", "y"),
    "to_a_multiple": ("int64[6] p = {0,0,0, 0,0,0}", "y = Pad(x, p)", "y"),
    "repeated_mean": ("int64[3] k = {1,8,1}", "m = ReduceMean<axes=[1]>(x)  y = Tile(m, k)", "y"),
    "lengths": (
        "int32[1] n = {16}",
        't = Transpose<perm=[1,0,2]>(x)  y = RNN<hidden_size=4>(t, gates, loops, "", n)',
        "y",
    ),
    "image_back": ("int64[4] s = {1,3,16,16}", POOLED + ' y = Resize(p, "", "", s)', "y"),
    "image_as_it_is": ("int64[4] s = {1,3,16,16}", 'y = Resize(x, "", "", s)', "y"),
    "image_adaptive": ("", "y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)", "y"),
    "image_same": ("", "y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, filters)", "y"),
}


def without_output_shape(given, constants, nodes):
    model = build(given, "1", constants, nodes)
    model.graph.output[0].ClearField("type")
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("name", DERIVED)
def test_a_number_that_may_come_from_the_size_is_refused(name):
    constants, nodes, culprit = DERIVED[name]
    given, axis = ("float[1,3,16,16] x", 2) if "image" in name else ("float[1,16,8] x", 1)
    with pytest.raises(passwright.UsageError, match=f"from the size.*make_dynamic.vouch={culprit}"):
        dynamic(without_output_shape(given, constants, nodes), {f"x:{axis}": "N"})


@pytest.mark.parametrize(
    ("constants", "nodes"),
    [
        (SLICE % (-1, END), "y = Slice(x, s, e, a)"),
        (SLICE % (1, -1), "y = Slice(x, s, e, a)"),
        (AXIS, "p = Softmax<axis=1>(x)  m = Mul(p, x)  y = ReduceSum(m, a)"),
        (
            "float k = {0.35355339}",
            """t = Transpose<perm=[0,2,1]>(x)  a = MatMul(x, t)  m = Mul(a, k)  p = Softmax(m)
            y = MatMul(p, x)""",
        ),
    ],
)
def test_a_length_is_freed_where_no_number_depends_on_it(constants, nodes, run):
    short, long = (without_output_shape(f"float[1,{n},8] x", constants, nodes) for n in (16, 24))
    x = normal(1, 24, 8)
    assert_same(run(long, x=x), run(dynamic(short, {"x:1": "N"}), x=x))


def test_the_user_can_vouch_for_a_node(run):
    constants, nodes = SLICE % (4, END) + ", float k = {0.3}", "c = Slice(x, s, e, a) y = Mul(c, k)"
    model, x = build("float[1,16,8] x", "1,12,8", constants, nodes), normal(1, 24, 8)
    with pytest.raises(passwright.UsageError, match=r"Slice 'c' has a bound, 4,.* concerns 'y'"):
        passwright.optimize(model, input_shapes={"x": [1, 24, 8]})
    with pytest.raises(passwright.UsageError, match=r"Mul 'y' .*pin_shapes.vouch=y\.$"):
        passwright.optimize(
            model, input_shapes={"x": [1, 24, 8]}, settings={"pin_shapes.vouch": ["c"]}
        )
    settings = {"make_dynamic.axes": {"x:1": "N"}, "make_dynamic.vouch": ["c", "y*"]}
    result = passwright.optimize(model, add="make_dynamic", settings=settings)
    assert_same([x[:, 4:] * np.float32(0.3)], run(result, x=x))


@pytest.mark.parametrize(
    ("constants", "nodes", "message"),
    [
        ("", "e = RandomNormal<shape=[1,5,8]>()  y = Add(x, e)", "RandomNormal .*draws random"),
        ("float[3] s = {1.5,1,1}", 'y = Resize(x, "", s)', "Resize .*mixes the elements"),
    ],
)
def test_samples_of_a_batch_share_nothing(constants, nodes, message):
    with pytest.raises(passwright.UsageError, match=message):
        dynamic(build(TOKENS, "1,5,8", constants, nodes), {"x:0": "N"})


@pytest.mark.parametrize(
    "name", ["heads", "rows", "class_token", "first_token", "recurrent", "resized"]
)
def test_a_batch_that_is_only_declared_is_freed_or_refused(name, run):
    given, result, constants, nodes = EXPORTS[name]
    declared = build(given.replace("[1,", "[N,"), result, constants, nodes)
    if name == "resized":  # which is valid for any batch
        with pytest.raises(passwright.UsageError, match=r"Resize .*gives a batch of 1"):
            dynamic(declared, {"x:0": "N"})
    else:
        freed = dynamic(declared, {"x:0": "N"})
        assert dims(freed.graph.output[0])[0] == "N"
        assert_as_separate_runs(build(*EXPORTS[name]), freed, run)


def test_a_squeeze_holds_a_declared_batch_at_one(run):
    model = build(
        "float[N,8] x", "1,8", "int64[1] k = {0}", "s = Squeeze(x, k)  y = Unsqueeze(s, k)"
    )
    assert_same([normal(3, 8)], run(dynamic(model, {"x:0": "N"}), x=normal(3, 8)))
