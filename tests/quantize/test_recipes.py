"""Every recipe computes its layer, whichever a search would choose."""

import itertools

import numpy as np
import onnx.inliner
import onnx_ir as ir
import pytest

import passwright
from quantize.networks import feeds, matrix, mlp, quantized
from support import model, normal, run

pytest.importorskip("passwright_quantize")

from passwright_quantize.families import find_families
from passwright_quantize.forms import rounding
from passwright_quantize.forms.rewriting import Rounder, rewrite
from passwright_quantize.layers import find_layers
from passwright_quantize.measuring import statistics
from passwright_quantize.measuring.accuracy import OutputGauge
from passwright_quantize.measuring.usage import Usage
from passwright_quantize.recipes import TIED, Scheme

LAYERS = {
    "plain": ("2,N,64", "y = MatMul(x, w)"),
    "normalized": ("2,N,64", "n = LayerNormalization(x, gamma, beta)  p = MatMul(n, w)  y = Add(b, p)"),
    "residual": ("2,N,64", "p = MatMul(x, w)  y = Sum(x, p, b)"),
    "gelu": ("2,N,64", "p = MatMul(x, w)  y = com.microsoft.BiasGelu(p, b)"),
    "gemm": ("N,64", "y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, b)"),
    "gemm with a residual": ("N,64", "y = Gemm<beta=0.5>(x, w, x)"),
}  # fmt: skip
SCHEMES = [Scheme(8), Scheme(4), Scheme(8, qdq=True), Scheme(8, qdq=True, signed=True)]


def with_context(source, samples, function):
    class Visit(passwright.Pass, name="test.visit"):
        def run(self, model, context):
            function(model, context)
            return 0

    passwright.optimize(source, pipeline=passwright.Pipeline([Visit()]), samples=samples)


def statistics_of(source, context, folder=None):
    layers, gauge = find_layers(source.graph, context), OutputGauge(context, source, 0.05)
    families = find_families(layers, layers)
    known = statistics.Statistics(context, layers, gauge, [gauge.places], Usage(context, layers, gauge))  # fmt: skip
    known = known.pooled(families)
    if folder:
        known.add_feedback(families, folder)
    return layers, known


def written(context, recipes, known, signed=False):
    forms = Rounder(signed, context.progress).forms(recipes, known.numbers)
    return ir.to_proto(rewrite(context.edit(copy=True), forms))


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", LAYERS)
def test_every_recipe_is_close_to_its_layer(kind, tmp_path):
    shape, body = LAYERS[kind]
    source = model(
        f"g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", imports=', "com.microsoft": 1',
        w=matrix(64, 64), b=normal(64), gamma=1 + normal(64, seed=1) / 4, beta=normal(64, seed=2),
    )  # fmt: skip
    x = normal(*eval(shape, {"N": 40})) * np.linspace(0.5, 2, 64, dtype=np.float32) + 1
    [expected] = run(source, x=x)
    found = {}

    def try_all(source, context):
        [layer], known = statistics_of(source, context, tmp_path)
        for scheme in SCHEMES:
            for recipe in scheme.recipes(layer):
                found[recipe.name, scheme.signed] = written(context, {layer: recipe}, known, scheme.signed)  # fmt: skip

    with_context(source, [{"x": x}], try_all)
    assert len(found) == 29
    for (name, _), result in found.items():
        error = relative(run(result, x=x)[0], expected)
        assert 1e-4 < error < (0.1 if "blocks4" in name else 0.025), name
        assert np.isfinite(run(result, x=0 * x)[0]).all(), name
        assert run(result, x=x[..., :0, :])[0].shape == expected[..., :0, :].shape, name


@pytest.mark.parametrize("depth", [64, 80])  # the second has an odd number of blocks, and a part
def test_a_tied_table_reads_the_weights_of_every_recipe(depth, tmp_path):
    source = model(
        f"""g (int64[B,S] ids, float[N,{depth}] x) => (float[B,S,{depth}] e, float[N,96] y) {{
            e = Gather(w, ids)  y = Gemm<transB=1, alpha=0.5>(x, w) }}""", w=normal(96, depth),
    )  # fmt: skip
    x = normal(200, depth) * np.linspace(0.5, 2, depth, dtype=np.float32)
    feed, found = {"ids": np.arange(-48, 48).reshape(2, 48), "x": x}, {}

    def try_all(source, context):
        [table, head], known = statistics_of(source, context, tmp_path)
        for recipe in (recipe for scheme in SCHEMES for recipe in scheme.recipes(head)):
            found[recipe.name] = written(context, {table: TIED, head: recipe}, known)

    with_context(source, [feed], try_all)
    for name, result in found.items():
        error = relative(run(result, **feed)[0], run(source, **feed)[0])
        assert 1e-4 < error < (0.13 if "blocks4" in name else 0.02), name
        assert sum(len(each.raw_data) >= 48 * depth and 96 in each.dims for each in result.graph.initializer) == 1  # fmt: skip
        assert run(result, x=x, ids=np.zeros((2, 0), int))[0].shape == (2, 0, depth), name


def test_feedback_and_zero_points_each_lower_the_error_on_new_inputs(tmp_path):
    source = model("g (float[N,128] x) => (float[N,256] y) { y = MatMul(x, w) }", w=matrix(128, 256) + np.float32(0.05))  # fmt: skip
    mixing = normal(128, 128, seed=9) * np.geomspace(1, 0.01, 128, dtype=np.float32)[:, None]
    seen, unseen = (normal(1000, 128, seed=seed) @ mixing for seed in (1, 2))
    errors = {}

    def try_all(source, context):
        [layer], known = statistics_of(source, context, tmp_path)
        for recipe in Scheme(4).recipes(layer):
            [y] = run(written(context, {layer: recipe}, known), x=unseen)
            errors[recipe.name] = relative(y, run(source, x=unseen)[0])

    with_context(source, [{"x": seen}], try_all)
    assert errors["blocks4+zeros"] < 0.9 * errors["blocks4"]
    for name in ("blocks4", "blocks4+balanced", "blocks4+zeros"):
        assert errors[f"{name}+feedback"] < 0.7 * errors[name]


def test_statistics_are_the_same_when_they_are_taken_in_parts(monkeypatch):
    source = model(
        "g (float[8,64] x) => (float[8,64] y) { h = MatMul(x, w)  y = MatMul(h, w) }", w=matrix(64, 64)
    )  # fmt: skip
    x, means = normal(8, 64), []

    def collect(source, context):
        for limit in (1024, 600):
            monkeypatch.setattr(statistics, "_ELEMENTS_AT_ONCE", limit)
            layers, known = statistics_of(source, context)
            means.append([known.numbers(e, Scheme(8).recipes(e)[0])["mean"] for e in layers])

    with_context(source, [{"x": x}], collect)
    np.testing.assert_array_equal(*means)


@pytest.mark.parametrize("depth", [2, 63, 64])
def test_no_pair_of_weights_can_saturate_a_cpu_without_vnni(depth):
    integers = rounding.by_column(normal(depth, 500), in_pairs=True)[0].astype(int)
    for first, second in itertools.product((0, 255), repeat=2):
        assert np.abs(first * integers[:-1:2] + second * integers[1::2]).max() < 2**15
    assert np.abs(integers).max() == 127


@pytest.mark.parametrize("target", ["int8", "int4"])
def test_the_reference_bodies_match_the_kernels(tmp_path, target):
    result, _ = quantized(mlp(), feeds(8, 64), tmp_path, target, max_error=0.2)
    standard = passwright.load(result)
    pipeline = tmp_path / "embed.toml"
    pipeline.write_text(
        'format = 1\n[packs]\nquantize = "0.1.0"\n[stages]\nfinish = ["embed_operator_bodies"]'
    )
    passwright.optimize(standard, pipeline=pipeline)
    standard = onnx.inliner.inline_local_functions(ir.to_proto(standard))
    assert {node.domain for node in standard.graph.node} == {""}
    x = normal(8, 64)
    np.testing.assert_allclose(run(standard, x=x)[0], run(result, x=x)[0], atol=0.03)
