import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest

from support import assert_same, command, normal, proto

pytestmark = pytest.mark.slow

PACK = """
import passwright
from passwright import Builder, Value

PASSWRIGHT_API = 1

@passwright.operator("acme")
def Project(op: Builder, x: Value, w: Value, b: Value | None = None, *, gain: float = 1.0) -> Value:
    y = op.MatMul(x, op.Transpose(w))
    y = y if gain == 1 else op.Mul(y, gain)
    return y if b is None else op.Add(y, b)

@passwright.operator("acme")
def Twice(op: Builder, x: Value, w: Value) -> tuple[Value, Value]:
    return op.call(Project, op.call(Project, x, w), w), x

@passwright.operator("acme")
def Peak(op: Builder, x: Value, w: Value) -> Value:
    return op.Mul(x, float(passwright.const(w).numpy().max()))

@passwright.operator("acme")
def Broken(op: Builder, x: Value, w: Value) -> Value:
    return op.Mul(x, w.no_such_member)

@passwright.operator("acme", traits=passwright.Trait.FLOAT16)
def Lean(op: Builder, x: Value, w: Value) -> Value:
    return op.Tanh(op.MatMul(x, w))

@passwright.hookimpl
def passwright_register_passes(registry):
    registry.add_target(passwright.Target("acme", add=["embed_operator_bodies"]))

@passwright.hookimpl
def passwright_operators():
    return [Project, Twice, Peak, Broken, Lean]
"""
needs_overloads = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27),
    reason="this onnxruntime confuses overloads",
)
X, W = normal(2, 64), normal(64, 64, seed=1)


@pytest.fixture
def embed(tmp_path):
    """Runs the command with the pack installed, and gives the result and its warnings."""
    (tmp_path / "acme_pack.py").write_text(PACK)
    (record := tmp_path / "acme_pack-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: acme-pack\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[passwright]\nacme = acme_pack\n")

    def embed(body, *more_flags, functions="", verify=True):
        text = f"g (float[N,64] x) => (float[N,64] y) {{ {body} }} {functions}"
        model = proto(text, 17, 8, ', "acme" : 1, "com.microsoft" : 1, "local" : 1', w=W)
        onnx.save(model, tmp_path / "in.onnx")
        flags = ["--target", "acme", "--report", "report.json", "--check-each", *more_flags]
        flags += ["--verify"] if verify else []
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = command("optimize", "in.onnx", "-o", "out.onnx", *flags, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr
        warnings = json.loads((tmp_path / "report.json").read_text())["warnings"]
        return onnx.load(tmp_path / "out.onnx"), warnings

    return embed


@needs_overloads
def test_different_bodies_are_overloads_and_hold_no_weights(embed, run):
    result, [warning] = embed(
        "a = acme.Project(x, w)  b = acme.Project(a, w)  y = acme.Project<gain=2.0>(b, w, x)"
    )
    nodes = [(node.domain, node.op_type, node.overload) for node in result.graph.node]
    assert nodes == [("acme", "Project", overload) for overload in ("v1", "v1", "v2")]
    assert "need onnxruntime 1.27" in warning
    assert sum(function.ByteSize() for function in result.functions) < W.nbytes / 4
    assert_same([2 * X @ W.T @ W.T @ W.T + X], run(result, x=X))


def test_bodies_may_call_operators_and_read_weights(embed, run):
    result, _ = embed("a, b = acme.Twice(x, w)  c = acme.Peak(b, w)  y = Add(a, c)")
    assert [(f.name, f.overload) for f in result.functions] == [("Twice", ""), ("Peak", "")]
    assert_same([X @ W.T @ W.T + X * np.max(W)], run(result, x=X))


def test_a_node_without_a_body_stays_and_is_named(embed):
    result, [warning] = embed("y = com.microsoft.Gelu(x)")
    assert ([node.op_type for node in result.graph.node], len(result.functions)) == (["Gelu"], 0)
    assert "Gelu 'y'" in warning


LAYER = """<domain: "local", opset_import: ["" : 17, "acme" : 1]> Layer (p, v) => (q)
    { a = acme.Project(p, v)  q = acme.Project(a, v, p) }"""


@needs_overloads
@pytest.mark.parametrize(("flags", "kept"), [([], 3), (["--skip", "inline_functions"], 2)])
def test_operators_inside_functions_load(embed, run, flags, kept):
    body = "h = acme.Project(x, w, x)  y = local.Layer(h, w)"
    result, _ = embed(body, *flags, functions=LAYER)
    nodes = [node for graph in (result.graph, *result.functions) for node in graph.node]
    assert [node.op_type for node in nodes].count("Project") == kept
    hidden = X @ W.T + X
    assert_same([hidden @ W.T @ W.T + hidden], run(result, x=X))


@needs_overloads
def test_a_node_whose_body_needs_its_callers_types_is_inlined_or_left_alone(embed, run):
    layer = LAYER.replace("acme.Project(a, v, p)", "acme.Project<gain=2.0>(a, v)")
    body = "h = acme.Project(x, w)  y = local.Layer(h, w)"
    result, _ = embed(body, functions=layer, verify=False)
    assert_same([2 * X @ W.T @ W.T @ W.T], run(result, x=X))
    result, warnings = embed(body, "--skip", "inline_functions", functions=layer, verify=False)
    assert "no body was embedded for acme::Project 'q'" in warnings[0]
    assert all(function.overload for function in result.functions if function.name == "Project")


def test_a_mistake_in_a_body_is_not_hidden(embed):
    with pytest.raises(AssertionError, match="no_such_member"):
        embed("y = acme.Broken(x, w)")


def test_an_operator_that_takes_float16_gets_it(embed, run):
    result, _ = embed("a = Softmax(x)  y = acme.Lean(a, w)", "--float16")
    assert [node.op_type for node in result.graph.node] == ["Cast", "Softmax", "Lean", "Cast"]
    softmax = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    assert_same([np.tanh(softmax @ W)], run(result, x=X), 1e-2)
