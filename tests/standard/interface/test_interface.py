import numpy as np
import onnx
import pytest

import passwright
from support import operators

CHAIN = """(float[N,4] x, float[N,4] z) => (float[N,8] y) <float[4] w = {1, 2, 3, 4}>
    { a = Mul(x, w)  b = Relu(a)  c = Add(b, z)  y = Concat<axis=1>(c, c) }"""
FLATTEN = """(float[N,3,H] x, float[N,1] z) => (float[N,M] y) <int64[1] rest = {-1}>
    { n = Shape<end=1>(x)  s = Concat<axis=0>(n, rest)  f = Reshape(x, s)  y = Add(f, z) }"""
BRANCHES = """(float[N] x, bool c) => (float[N] y) { a = Neg(x)  y = If(c) <
    then_branch = t () => (float[N] p) { inner = Identity(a)  p = Relu(inner) },
    else_branch = e () => (float[N] q) { q = Abs(a) }> }"""
NAMED = """(float[1,batch_size] x) => (float[1,batch_size] y)
    { head_Logits_output_0 = Neg(x)  y = Softmax(head_Logits_output_0) }"""
OLD_EXPORT = """(float[1,1,3] x, float[1,1,1] w = {2}, float[1] s = {3}) => (float[1,1,3] y)
    { c = Conv(x, w)  y = BatchNormalization(c, s, s, s, s) }"""


def shapes(values):
    return {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values
    }


@pytest.mark.parametrize("choice", [{"input_shapes": {"x": [2, 3, 5]}}, {"pin": {"N": 2, "H": 5}}])
def test_pinning_reaches_every_input_and_the_outputs(parse, choice):
    result = passwright.optimize(parse(FLATTEN), verify=True, **choice)
    assert shapes(result.graph.input) == {"x": [2, 3, 5], "z": [2, 1]}
    assert shapes(result.graph.output) == {"y": [2, 15]}
    assert "Shape" not in operators(result)


def test_other_dimensions_stay_dynamic(parse):
    result = passwright.optimize(parse(FLATTEN), pin={"N": 1}, verify=True)
    assert shapes([result.graph.input[0], *result.graph.output]) == {
        "x": [1, 3, "H"],
        "y": [1, "M"],
    }


def test_sizes_behind_float_arithmetic_come_out_static(parse):
    text = """(float[N] x) => (float[M] y) <float k = {1.5}> {
        n = Shape(x)  f = Cast<to=1>(n)  g = Mul(f, k)  m = Cast<to=7>(g)  y = Tile(x, m) }"""
    result = passwright.optimize(parse(text), pin={"N": 4}, verify=True)
    assert shapes(result.graph.output) == {"y": [24]}


def test_a_placeholder_name_may_take_several_sizes(parse):
    model = parse("(float[None,None] x) => (float[None,None] y) { y = Relu(x) }")
    result = passwright.optimize(model, input_shapes={"x": [2, 3]})
    assert shapes(result.graph.output) == {"y": [2, 3]}


def test_cutting_keeps_the_part_between(parse, run):
    result = passwright.optimize(parse(CHAIN), inputs="a", outputs="b", verify=True)
    assert shapes([*result.graph.input, *result.graph.output]) == {"a": ["N", 4], "b": ["N", 4]}
    assert (operators(result), len(result.graph.initializer)) == (["Relu"], 0)
    assert run(result, a=np.float32([[-1, 0, 1, 2]]))[0].tolist() == [[0, 0, 1, 2]]


def test_inputs_that_are_still_needed_stay_and_a_new_one_can_be_pinned(parse):
    result = passwright.optimize(parse(CHAIN), inputs="b", input_shapes={"b": [2, 4]}, verify=True)
    assert shapes(result.graph.input) == {"b": [2, 4], "z": [2, 4]}


def test_cutting_at_one_result_of_a_node_keeps_the_other(parse, run):
    model = parse("(float[2] x) => (float[1] y) { a, b = Split(x)  y = Sub(a, b) }")
    result = passwright.optimize(model, inputs="a")
    assert run(result, a=np.float32([10]), x=np.float32([1, 2]))[0] == 8


def test_subgraphs_read_the_new_input(parse, run):
    result = passwright.optimize(parse(BRANCHES), inputs="a")
    assert run(result, a=np.float32([-3]), c=np.array(False))[0] == 3


def test_cutting_a_model_that_lists_its_weights(parse):
    text = "(float[2] x, float[2] w = {1, 2}) => (float[2] y) { a = Add(x, w)  y = Neg(a) }"
    result = passwright.optimize(parse(text, 8, 3), passes=[], outputs="a", verify=True)
    onnx.checker.check_model(result, full_check=True)
    assert operators(result) == ["Add"]


def test_a_kept_value_is_not_fused_away(parse):
    model = parse(
        "(float[2,3] x) => (float[2,3] y) { t = Transpose(x)  u = Transpose(t)  y = Neg(u) }"
    )
    assert operators(passwright.optimize(model)) == ["Neg"]
    kept = passwright.optimize(model, keep="t", verify=True)
    assert "t" in [node.output[0] for node in kept.graph.node]


def test_freezing_lets_weights_fuse(parse):
    result = passwright.optimize(parse(OLD_EXPORT), add="freeze_initializers", verify=True)
    assert (list(shapes(result.graph.input)), operators(result)) == (["x"], ["Conv"])


@pytest.mark.parametrize(
    ("text", "ir_version", "suggested"),
    [
        (OLD_EXPORT, 8, True),
        (OLD_EXPORT, 3, False),
        ("(float[2] x, float gain = {2}) => (float[2] y) { y = Mul(x, gain) }", 8, False),
    ],
)
def test_freezing_is_suggested_where_it_would_help(parse, tmp_path, text, ir_version, suggested):
    onnx.save(parse(text, 8, ir_version), tmp_path / "in.onnx")
    report = passwright.optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert any("--add freeze_initializers" in each for each in report.warnings) == suggested


@pytest.mark.parametrize(
    ("text", "choice", "message"),
    [
        (CHAIN, {"input_shapes": {"x": [2, 5]}}, "dimension 1 of 'x' is fixed at 4, .*Mul"),
        (CHAIN, {"input_shapes": {"": [2, 4]}}, "say which input is meant.*'x', 'z'"),
        (NAMED, {"pin": {"batch": 1}}, "did you mean 'batch_size'"),
        (NAMED, {"outputs": "logits"}, "did you mean 'head_Logits_output_0'"),
        (NAMED, {"inputs": "logits"}, "did you mean 'head_Logits_output_0'"),
        (NAMED, {"keep": "logits"}, "did you mean 'head_Logits_output_0'"),
        (FLATTEN, {"input_shapes": {"x": [2, 3]}}, "it has 3 dimensions"),
        (FLATTEN, {"input_shapes": {"x": [-2, 3, 1]}}, "out of range"),
        (FLATTEN, {"input_shapes": {"xx": [1]}}, "no input 'xx'; did you mean 'x'"),
        (FLATTEN, {"input_shapes": {"x": [2, 3, 5], "z": [1, 1]}}, "'N' is also pinned to 2"),
        (FLATTEN, {"input_shapes": {"x": [2, 3, 5]}, "pin": {"N": 1}}, "also pinned to 1"),
        (FLATTEN, {"pin": {"batch": 1}}, "no input has a dimension named 'batch'; they have H, N"),
        (FLATTEN, {"add": "pin_shapes"}, "--input-shape"),
        (CHAIN, {"add": "cut_graph"}, "--outputs"),
        (CHAIN, {"outputs": "nothing"}, "no value 'nothing'"),
        (CHAIN, {"keep": "nothing"}, "no value 'nothing'"),
        (CHAIN, {"inputs": "c", "outputs": "a"}, "'c': no output depends on it"),
        (BRANCHES, {"outputs": "inner"}, "inside a subgraph"),
    ],
)
def test_bad_choices_name_their_cause(parse, text, choice, message):
    with pytest.raises(passwright.UsageError, match=message):
        passwright.optimize(parse(text), **choice)


def test_a_dimension_is_not_pinned_against_a_default(parse):
    model = parse("(float[N] x, float[N] w) => (float[N] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    with pytest.raises(passwright.UsageError, match="it is 2 in the default of 'w'"):
        passwright.optimize(model, input_shapes={"x": [3]})


def test_pinning_does_not_trust_the_name_on_a_branch(parse):
    text = BRANCHES.replace("Relu(inner)", "Concat<axis=0>(inner, a)").replace("[N] y", "[?] y")
    onnx.checker.check_model(passwright.optimize(parse(text), pin={"N": 3}), full_check=True)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [({"outputs": "p"}, {"p": [1, 1, 0]}), ({"inputs": "s"}, {"y": [0, 0]})],
)
def test_a_cut_declares_no_size_that_only_the_rest_had_fixed(parse, choice, expected):
    model = parse("""(float[1,1,N] x, float[2,1,3] w) => (float[2,1] y)
        <int64[1] a = {0}, int64[1] b = {3}, int64[1] k = {2}, int64[2] s = {2, 1}>
        { p = Slice(x, a, b, k)  c = Conv(p, w)  y = Reshape(c, s) }""")
    assert shapes(passwright.optimize(model, **choice).graph.output) == expected


def test_minus_one_leaves_a_size_of_the_only_input(parse):
    model = parse("(float[N,3,H] x) => (float[N,3,H] y) { y = Relu(x) }")
    result = passwright.optimize(model, input_shapes={"": [-1, -1, 5]})
    assert shapes([*result.graph.input, *result.graph.output]) == {
        "x": ["N", 3, 5],
        "y": ["N", 3, 5],
    }


@pytest.mark.parametrize("name", ["None", "dynamic"])
def test_a_placeholder_name_ties_no_sizes(parse, run, name):
    text = "(float[N] x, float[N] z) => (float[N] y) { y = Concat<axis=0>(x, z) }"
    model = parse(text.replace("[N]", f"[{name}]"))
    result = passwright.optimize(model, input_shapes={"x": [2]})
    assert shapes(result.graph.input) == {"x": [2], "z": [name]}
    assert run(result, x=np.float32([1, 2]), z=np.float32([3]))[0].tolist() == [1, 2, 3]
    both = passwright.optimize(model, input_shapes={"x": [2], "z": [3]})
    assert shapes(both.graph.output) == {"y": [5]}


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        (FLATTEN, {"pin": {"N": 1}}),
        (FLATTEN, {"pin": {"H": 5}}),
        (FLATTEN, {"pin": {"N": 2, "H": 5}}),
        (FLATTEN, {"input_shapes": {"x": [2, 3, -1]}}),
        (CHAIN, {"outputs": "b"}),
        (CHAIN, {"inputs": "b", "outputs": "c"}),
    ],
)
def test_a_second_run_changes_nothing(parse, text, choice):
    once = passwright.optimize(parse(text), **choice)
    assert passwright.optimize(once, **choice) == once


STALE = """(float[N,3] x) => (float[1,3] y) <float[1,3] a>
    { a = com.microsoft.Gelu(x)  s = Shape(a)  r = Reshape(a, s)  y = Neg(r) }"""


@pytest.mark.parametrize("choice", [{"pin": {"N": 4}}, {"outputs": "r"}, {"inputs": "a"}])
def test_a_stale_stored_shape_is_not_trusted(parse, run, choice):
    result = passwright.optimize(parse(STALE, imports=', "com.microsoft" : 1'), **choice)
    [y] = run(result, **{result.graph.input[0].name: np.ones((4, 3), np.float32)})
    assert y.shape == (4, 3)
    assert all(sizes[0] != 1 for sizes in shapes(result.graph.output).values())


def renamed(model, **names):
    return passwright.optimize(model, add="rename_values", settings={"rename_values.names": names})


def test_names_can_be_swapped_and_taken_from_inner_values(parse, run):
    result = renamed(parse(CHAIN), x="z", z="x", y="a", b="hidden")
    assert list(shapes([*result.graph.input, *result.graph.output])) == ["z", "x", "a"]
    assert "hidden" in [node.output[0] for node in result.graph.node]
    [y] = run(result, z=np.ones((1, 4), np.float32), x=np.zeros((1, 4), np.float32))
    assert y.tolist() == [[1, 2, 3, 4] * 2]


def test_a_new_name_does_not_clash_with_a_subgraph(parse, run):
    once = renamed(parse(BRANCHES), x="p")
    assert run(once, p=np.float32([-3]), c=np.array(True))[0] == 3
    assert renamed(once, x="p") == once


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"x": "z"}, "an input, an output or a kept value has that name"),
        ({"x": "k", "z": "k"}, "two values to 'k'"),
        ({"xx": "k"}, "no value 'xx'; did you mean 'x'"),
        ({"x": ""}, "the new name is empty"),
    ],
)
def test_bad_names_are_refused(parse, names, message):
    with pytest.raises(passwright.UsageError, match=message):
        renamed(parse(CHAIN), **names)


def test_a_size_of_zero_is_taken_only_for_a_cache_or_when_confirmed(parse):
    model = parse(
        "(float[N,P,2] past, float[N,1,2] x) => (float[N,T,2] y) { y = Concat<axis=1>(past, x) }"
    )
    cached = passwright.optimize(model, input_shapes={"past": [1, 0, 2]})
    assert shapes(cached.graph.output) == {"y": [1, 1, 2]}
    with pytest.raises(passwright.UsageError, match="0 would make it empty"):
        passwright.optimize(model, input_shapes={"past": [0, 3, 2]})
    confirmed = {"pin_shapes.allow_empty": True}
    empty = passwright.optimize(model, input_shapes={"past": [0, 3, 2]}, settings=confirmed)
    assert shapes(empty.graph.output) == {"y": [0, 4, 2]}


def test_a_cut_needs_a_rank_in_the_end(parse):
    model = parse("""(float[4] x, int64[K] s) => (float[4] y) <int64[1] k = {4}>
        { h = Reshape(x, s)  y = Reshape(h, k) }""")
    with pytest.raises(passwright.UsageError, match="its rank is not known"):
        passwright.optimize(model, outputs="h")
    with pytest.raises(passwright.UsageError, match="not known; give it with --input-shape"):
        passwright.optimize(model, inputs="h")
    assert len(shapes(passwright.optimize(model, outputs="h", pin={"K": 2}).graph.output)["h"]) == 2
    pinned = passwright.optimize(model, inputs="h", input_shapes={"h": [2, 2]})
    assert shapes(pinned.graph.input) == {"h": [2, 2]}


def test_an_output_gets_the_rank_of_the_branch_that_is_taken(parse, run):
    model = parse("""(float[2,3,1] x, float[2,3] z) => (float y) <bool keep = {1}> { y = If(keep) <
        then_branch = wide () => (float[2,3,1] a) { a = Relu(x) },
        else_branch = narrow () => (float[2,3] b) { b = Neg(z) }> }""")
    result = passwright.optimize(model)
    assert shapes(result.graph.output) == {"y": [2, 3, 1]}
    ones = np.ones((2, 3, 1), np.float32)
    assert (run(result, x=ones, z=ones[..., 0])[0] == ones).all()
