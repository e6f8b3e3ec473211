"""Odd and hostile models get a quick refusal or are left alone, under a cap on memory."""

import os

import onnx
import onnx_ir as ir
import pytest
from onnx import helper

import passwright
from support import assert_same, command, normal, operators, proto, run

pytestmark = pytest.mark.slow

LOCAL = ', "local" : 1'


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 18{LOCAL}]> {name} (a) => (b) {{ {body} }}'


def calling(*functions):
    graph = "g (float[2] x) => (float[2] y) { y = local.f0(x) }"
    return proto("\n".join([graph, *functions]), imports=LOCAL)


@pytest.fixture
def capped(tmp_path):
    resource = pytest.importorskip("resource")

    def optimize(model):
        data = model if isinstance(model, bytes) else model.SerializeToString()
        (tmp_path / "a.onnx").write_bytes(data)
        done = command(
            "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx",
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        )  # fmt: skip
        assert done.returncode in (0, 2), done.stderr
        return done.stderr if done.returncode else onnx.load(tmp_path / "b.onnx")

    return optimize


def test_recursive_functions(capped):
    model = calling(function("f0", "b = local.f1(a)"), function("f1", "b = local.f0(a)"))
    assert "functions call themselves" in capped(model)


@pytest.mark.parametrize("api", [False, True])
def test_a_tree_of_functions_that_explodes(capped, api):
    levels = [function(f"f{i}", f"t = local.f{i + 1}(a)  b = local.f{i + 1}(t)") for i in range(60)]
    model = calling(*levels, function("f60", "b = Sin(a)"))
    after = passwright.optimize(model, inline=True) if api else capped(model)
    assert after.ByteSize() <= model.ByteSize() + 4096


def test_a_long_chain_of_functions(capped):
    levels = [function(f"f{i}", f"b = local.f{i + 1}(a)") for i in range(1500)]
    assert operators(capped(calling(*levels, function("f1500", "b = Sin(a)")))) == ["Sin"]


def test_a_cycle(capped):
    assert "has a cycle" in capped(
        proto("g (float[2] x) => (float[2] y) { t = Add(x, y)  y = Neg(t) }")
    )


def test_an_undefined_value(capped):
    assert "reads 'ghost'" in capped(proto("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }"))


def nested(depth):
    """Built as bytes, since protobuf would not build it either."""
    from passwright._io.wire import _header

    def field(number, payload):
        return _header(number, len(payload)) + payload

    def graph(level, node):
        output = helper.make_tensor_value_info(f"y{level}", 1, [2])
        return onnx.GraphProto(name="g", output=[output]).SerializeToString() + field(1, node)

    def leaf(level):
        return graph(level, helper.make_node("Neg", ["x"], [f"y{level}"]).SerializeToString())

    body = leaf(depth)
    for level in reversed(range(depth)):
        node = helper.make_node("If", ["c"], [f"y{level}"]).SerializeToString()
        for name, branch in (("then_branch", body), ("else_branch", leaf(level + 1))):
            node += field(
                5, onnx.AttributeProto(name=name, type=5).SerializeToString() + field(6, branch)
            )
        body = graph(level, node)
    return proto("g (float[2] x, bool c) => () {}").SerializeToString() + field(7, body)


def test_nesting(capped):
    assert operators(capped(nested(28))) == ["If"]
    for depth in (31, 40, 2000):
        assert "nest deeper than the limit of 30" in capped(nested(depth))


def test_nesting_in_text(tmp_path):
    (tmp_path / "a.onnxtxt").write_text("g (" + "seq(" * 100_000)
    with pytest.raises(passwright.ModelError, match="brackets nest deeper"):
        passwright.load(tmp_path / "a.onnxtxt")


@pytest.mark.parametrize(
    "recipe",
    [
        "t = ConstantOfShape(s)",
        "t = Expand(k, s)",
        "u = Expand(k, o)  t = Tile(u, s)",
        "t = Range(k, far, k)",
        "u = Expand(k, o)  p = Concat<axis = 0>(s, s)  t = Pad(u, p)",
    ],
)
def test_constants_that_would_take_terabytes(capped, recipe):
    model = proto(
        "g (float x) => (float y)"
        "<int64[2] s = {1000000, 1000000}, int64[2] o = {1, 1}, float k = {1}, float far = {1e12}>"
        f"{{ {recipe}  r = ReduceSum<keepdims = 0>(t)  y = Add(x, r) }}"
    )
    assert "ReduceSum" in operators(capped(model))


def test_constants_that_double_at_each_step(capped):
    steps = "".join(f"t{i + 1} = Concat<axis = 0>(t{i}, t{i})\n" for i in range(60))
    model = proto(
        f"g (float[1] x) => (float[?] y) <float[1] t0 = {{1}}> {{ {steps} y = Add(x, t60) }}"
    )
    assert capped(model).ByteSize() < 8000


def test_sizes_that_square_at_each_step(capped):
    steps = "".join(f"a{i} = Add(s{i}, k)  s{i + 1} = Mul(a{i}, a{i})\n" for i in range(200))
    model = proto(
        f"g (float[N] x) => (int64[1] s200) <int64 k = {{1}}> {{ s0 = Shape(x) {steps} }}"
    )
    assert len(operators(capped(model))) == 401


def test_an_endless_constant_loop(capped):
    model = proto(
        """g () => (float y) <bool go = {1}, float k = {0}> {
            y = Loop("", go, k) <body = b (int64 i, bool c, float v) => (bool d, float w)
                { d = Identity(c)  w = Neg(v) }>
        }"""
    )
    assert operators(capped(model)) == ["Loop"]


def test_a_chain_of_100_000_nodes(capped):
    kinds = ["Sin", "Identity", "Neg", "Neg"]
    model = proto("g (float[2] v0) => (float[2] v100000) {}")
    model.graph.node.extend(
        helper.make_node(kinds[i % 4], [f"v{i}"], [f"v{i + 1}"]) for i in range(100_000)
    )
    assert operators(capped(model)) == ["Sin"] * 25_000


def test_a_graph_that_is_merely_unsorted():
    model = proto("g (float[2] x) => (float[2] y) { y = Sin(u)  u = Identity(t)  t = Neg(x) }")
    after = passwright.optimize(model)
    assert operators(after) == ["Neg", "Sin"]
    assert_same(run(model, x=normal(2)), run(after, x=normal(2)))


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_that_is_not_understood_is_left_alone(opset):
    model = proto("g (float[2] x) => (float[2] y) { t = Neg(x)  y = Neg(t) }", opset=opset)
    assert operators(passwright.optimize(model)) == ["Neg", "Neg"]


def test_names_stay_plain_text(tmp_path, cli):
    model = proto(
        "g (float[2] x) => (float[2] y) { t = Identity(x)  u = local.F(t)  y = Neg(x) }",
        imports=LOCAL,
    )
    model.graph.node[1].op_type = "[bold red]\x1b[2J../up\n[/]"
    onnx.save(model, tmp_path / "a.onnx")
    _, out, _ = cli(
        "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--dump-dir", tmp_path / "d"
    )
    assert r"local::[bold red]\x1b[2J../up\n[/]" in out
    assert {path.name for path in tmp_path.iterdir()} == {"a.onnx", "b.onnx", "d"}


def test_a_weight_that_every_layer_shares_is_not_scanned_for_each(monkeypatch):
    layer = "m{i} = MatMul(v{i}, w)  a{i} = Mul(m{i}, b)  c{i} = Mul(a{i}, b)  d{i} = Add(c{i}, e)  v{j} = Tanh(d{i})\n"
    listed, uses = [], ir.Value.uses
    monkeypatch.setattr(ir.Value, "uses", lambda v: listed.append(len(uses(v))) or uses(v))

    def work(count):
        body = "e = Neg(v0)\n" + "".join(layer.format(i=i, j=i + 1) for i in range(count))
        text = f"g (float[N,16] v0) => (float[N,16] v{count}) {{ {body} }}"
        listed.clear()
        passwright.optimize(proto(text, w=normal(16, 16), b=normal(16)))
        return sum(listed)

    assert work(100) <= 12 * work(10)
