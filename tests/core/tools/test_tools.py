import json

import numpy as np
import onnx
import pytest

import passwright
from passwright._tensors.source import Source
from support import ROOT, normal, proto

NET = """g (float[%s,3,8,8] x) => (float[?,10] y) {
    c = Conv<strides = [%d, 2]>(x, w)  r = Relu(c)  f = Flatten(r)  m = MatMul(f, v)  y = Sub(m, b) }"""


def net(batch="N", stride=2, text=NET, **weights):
    return proto(
        text % (batch, stride),
        **{"w": normal(4, 3, 2, 2), "v": normal(64, 10), "b": normal(10)} | weights,
    )


def test_inspect_counts_without_reading_a_weight(tmp_path, cli, monkeypatch):
    onnx.save(net(), tmp_path / "a.onnx")
    real = Source.read
    monkeypatch.setattr(
        Source,
        "read",
        lambda self, offset, length: real(self, offset, length) if offset == 0 else 1 / 0,
    )
    found = json.loads(cli("inspect", tmp_path / "a.onnx", "--json")[1])
    assert found["inputs"] == [{"name": "x", "type": "float32", "shape": ["N", 3, 8, 8]}]
    assert (found["opsets"], found["operators"]["Conv"], found["parameters"]) == (
        {"": 18},
        1,
        48 + 640 + 10,
    )
    assert found["bytes"] == (tmp_path / "a.onnx").stat().st_size
    each = 2 * 64 * 12 + 64 + 2 * 640 + 10
    assert (found["flops"], passwright.inspect(net(batch=2))["flops"]) == (f"{each}*N", 2 * each)
    assert [node["operator"] for node in found["heaviest"][:2]] == ["Conv", "MatMul"]
    assert "float32[N, 3, 8, 8]" in cli("inspect", tmp_path / "a.onnx")[1]


def test_inspect_finds_values_and_what_a_target_cannot_run(tmp_path, cli, registry):
    registry.add_target(passwright.Target("acme", runs=["Conv", "Relu"]))
    onnx.save(net(), tmp_path / "a.onnx")
    assert cli("inspect", tmp_path / "a.onnx", "--find", "F")[1].splitlines()[1].split() == [
        "f",
        "Flatten",
        "float32[N,",
        "64]",
    ]
    found = passwright.inspect(net(), target="acme")["unsupported"]
    assert {each["operator"] for each in found} == {"Flatten", "MatMul", "Sub"}
    assert "cannot run 3 of its nodes" in cli("inspect", tmp_path / "a.onnx", "--target", "acme")[1]


def test_diff_ignores_names_order_and_spelling(tmp_path, cli):
    other = net()
    for node in other.graph.node:
        node.name = f"node_{node.op_type}"
        node.input[:] = [name if name == "x" else f"new_{name}" for name in node.input]
        node.output[:] = [name if name == "y" else f"new_{name}" for name in node.output]
    for tensor in other.graph.initializer:
        tensor.name = f"new_{tensor.name}"
    other.graph.node[0].attribute.append(onnx.helper.make_attribute("group", 1))
    onnx.save(net(), tmp_path / "a.onnx")
    onnx.save(other, tmp_path / "b.onnx")
    assert cli("diff", tmp_path / "a.onnx", tmp_path / "b.onnx")[:2] == (
        0,
        "The models have the same interface, nodes and weights.\n",
    )


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (net(stride=1), {"changed": [("c", "strides was [2, 2], and is [1, 2]")]}),
        (
            net(v=normal(64, 10) + np.eye(64, 10, dtype=np.float32)),
            {"changed": [("m", "weight 'v' differs in 10 of 640 elements, by at most 1")]},
        ),
        (
            net(text=NET.replace("Relu", "Tanh")),
            {"removed": ["r"], "added": ["r"], "operators": {"Relu": [1, 0], "Tanh": [0, 1]}},
        ),
        (
            net(text=NET.replace("r = Relu(c)  f = Flatten(r)", "f = Flatten(c)")),
            {"removed": ["r"], "operators": {"Relu": [1, 0]}},
        ),
        (
            net(text=NET.replace("Sub(m, b)", "Sub(b, m)")),
            {"changed": [("y", "input 0 was 'm', and is 'b'")]},
        ),
        (
            net(batch=1),
            {"interface": ["input x: float32[N, 3, 8, 8] became x: float32[1, 3, 8, 8]"]},
        ),
    ],
)
def test_diff_names_just_what_differs(other, expected):
    found = passwright.diff(net(), other)
    found["changed"] = [(each["name"], each["changes"][0]) for each in found["changed"]]
    for key in ("removed", "added"):
        found[key] = [each["name"] for each in found[key]]
    assert {key: value for key, value in found.items() if value} == expected


def test_bench_gives_a_ratio_with_its_spread(tmp_path, cli):
    onnx.save(net(), tmp_path / "a.onnx")
    files = tmp_path / "a.onnx", tmp_path / "a.onnx"
    found = json.loads(cli("bench", *files, "--json", "--seconds", "0", "--dim", "N=5")[1])
    assert 0 < found["interval"][0] <= found["ratio"] <= found["interval"][1]
    assert (found["rounds"], found["inputs"]) == (8, {"x": [5, 3, 8, 8]})
    assert "of A's time (95% interval" in cli("bench", *files, "--seconds", "0")[1]


class Clock:
    def __init__(self, seconds, seed):
        self.seconds, self.rng = seconds, np.random.default_rng(seed)

    def time(self, feed):
        return self.seconds * self.rng.uniform(0.8, 1.2)


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(0.5, "faster"), (1.0, "no clear difference"), (2.0, "slower")]
)
def test_noise_is_not_taken_for_a_gain(seconds, verdict):
    from passwright._tools.timing import paired_times

    assert paired_times(Clock(1.0, 0), Clock(seconds, 1), {}, 0)["verdict"] == verdict


def test_several_models_into_a_folder_where_one_is_bad(tmp_path, cli):
    onnx.save(net(), tmp_path / "a.onnx")
    (tmp_path / "bad.onnx").write_text("<html>")
    sources = tmp_path / "a.onnx", tmp_path / "bad.onnx", ROOT / "docs" / "example.onnxtxt"
    status, out, err = cli("optimize", *sources, "-o", tmp_path / "out", "--quiet")
    assert (status, out, "bad.onnx: not an ONNX model" in err) == (2, "", True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a.onnx",
        "example.onnxtxt",
    ]
    status, _, err = cli(
        "optimize", tmp_path / "a.onnx", tmp_path / "out" / "a.onnx", "-o", tmp_path / "two"
    )
    assert status == 2 and "2 of the models would be written to" in err


def test_everyday_edits(tmp_path, cli):
    onnx.save(net(batch=1), tmp_path / "a.onnx")
    flags = "--dynamic", "x:0=batch", "--rename", "x=image,y=scores", "--external-data", "--verify"
    assert cli("optimize", tmp_path / "a.onnx", "-o", f"{tmp_path}/new/", *flags)[0] == 0
    found = passwright.inspect(tmp_path / "new" / "a.onnx")
    assert (found["inputs"][0]["shape"][0], found["outputs"][0]["name"]) == ("batch", "scores")
    assert (tmp_path / "new" / "a.onnx.data").exists()
    verdict = json.loads(cli("verify", tmp_path / "a.onnx", tmp_path / "a.onnx", "--json")[1])
    assert (verdict["verdict"], verdict["errors"]) == ("equal", {"y": 0})


IF = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] a) { %s }, else_branch = e () => (float[2] b) { %s }> }"""
FUNCTION = """g (float[2] x) => (float[2] y) { y = my.F(x) }
    <domain: "my", opset_import: ["" : 18]> F (u) => (%s) { p = Neg(u)  q = Abs(p) }"""
FILL = "a = Constant<value = float[2] {1, %d}>()"


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (IF, ("a = Relu(x)", "b = Neg(x)"), ("a = Neg(x)", "b = Relu(x)")),
        (IF, ("a = Relu(x) q = Neg(x)", "b = Neg(x)"), ("q = Relu(x) a = Neg(x)", "b = Neg(x)")),
        (IF, (FILL % 2, "b = Neg(x)"), (FILL % 3, "b = Neg(x)")),
        (FUNCTION, "p", "q"),
        (
            "g (float[2] x, float[2] z) => (float[2] y) <float[2] z = {1, %d}> { y = Add(x, z) }",
            2,
            3,
        ),
        ("g (float[2] x) => (float[2] a) { %s }", FILL % 2, FILL % 3),
    ],
    ids=["branches", "branch result", "branch constant", "function result", "default", "constant"],
)
def test_diff_sees_what_lies_outside_the_nodes(text, first, second):
    a, b = (proto(text % each, imports=', "my" : 1') for each in (first, second))
    assert any(passwright.diff(a, b).values())
    assert not any(passwright.diff(a, a).values())


@pytest.mark.parametrize(
    "edit", [{"input_shapes": {"x": [7, 3, 8, 8]}}, {"rename": {"x": "image"}}]
)
def test_bench_finds_inputs_for_a_model_and_its_edited_copy(edit):
    edited = passwright.optimize(net(), **edit)
    for pair in [(net(), edited), (edited, net())]:
        assert passwright.bench(*pair, seconds=0)["ratio"] > 0


def test_a_target_runs_all_of_its_own_partitions():
    result = passwright.optimize(net(batch="1"), target="npu-nhwc")
    assert result.functions
    assert passwright.inspect(result, target="npu-nhwc")["unsupported"] == []


def test_generated_images_grow_only_as_far_as_their_pools_need():
    nodes = "t = Conv<strides = [16, 1]>(x, w)  y = MaxPool<kernel_shape = [3, 2]>(t)"
    model = proto(f"g (float[1,1,H,W] x) => (float[1,1,?,?] y) {{ {nodes} }}", w=normal(1, 1, 1, 1))
    [_, _, height, width] = passwright.bench(model, model, seconds=0)["inputs"]["x"]
    assert width <= height == 64
