"""Small models that careless optimizers break. Each says why in its first line.

Beside NAME.onnxtxt may lie NAME.flags for the command, NAME.feeds.json, and NAME.expect.json with
`max_bytes`, `max_nodes`, `min_op_count`, `max_op_count`, `tolerance`, `skip_numeric`, or
`may_refuse`: the operator that an error may name in place of a result.
"""

import json
import math
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import passwright
from support import assert_same, command, model, normal, operators, proto, session

TRAPS = sorted((Path(__file__).parent / "traps").glob("*.onnxtxt"))
FLAGGED = [trap for trap in TRAPS if trap.with_suffix(".flags").exists()]
PLAIN = [trap for trap in TRAPS if trap not in FLAGGED]


def sidecar(trap, kind):
    path = trap.with_suffix(f".{kind}.json")
    return json.loads(path.read_text()) if path.exists() else None


def feeds_for(trap, source):
    stored = {tensor.name for tensor in source.graph.initializer}
    static = {
        value.name: {
            "dtype": onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            "shape": [dim.dim_value for dim in value.type.tensor_type.shape.dim],
        }
        for value in source.graph.input
        if value.name not in stored
    }
    rng = np.random.default_rng(0)

    def array(dtype, shape, values=None):
        data = 2 * rng.standard_normal(shape) if values is None else values
        return np.asarray(data).astype(dtype).reshape(shape)

    specs = sidecar(trap, "feeds") or [static] * 3
    return [{name: array(**spec) for name, spec in feed.items()} for feed in specs]


def check_result(trap, before, after):
    expect = sidecar(trap, "expect") or {}
    onnx.checker.check_model(after, full_check=True)
    assert after.ByteSize() <= expect.get("max_bytes", before.ByteSize() + 4096)
    left = [op for op in operators(after) if op != "Constant"]
    assert len(left) <= expect.get("max_nodes", math.inf)
    for op, least in expect.get("min_op_count", {}).items():
        assert left.count(op) >= least
    for op, most in expect.get("max_op_count", {}).items():
        assert left.count(op) <= most
    old, new = session(before), session(after)
    assert [value.name for value in new.get_inputs()] == [value.name for value in old.get_inputs()]
    for feed in [] if expect.get("skip_numeric") else feeds_for(trap, before):
        assert_same(old.run(None, feed), new.run(None, feed), expect.get("tolerance", 1e-4))


@pytest.mark.parametrize("trap", PLAIN, ids=lambda path: path.stem)
def test_trap(trap):
    before = onnx.parser.parse_model(trap.read_text())
    after = passwright.optimize(before)
    check_result(trap, before, after)
    assert list(after.graph.output) == list(before.graph.output)
    assert passwright.optimize(after) == after


@pytest.mark.slow
@pytest.mark.parametrize("trap", FLAGGED, ids=lambda path: path.stem)
def test_trap_with_flags(trap, tmp_path):
    before = onnx.parser.parse_model(trap.read_text())
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(before, source)
    flags = shlex.split(trap.with_suffix(".flags").read_text())
    done = command("optimize", source, "-o", result, *flags)
    if done.returncode:
        refusable = (sidecar(trap, "expect") or {}).get("may_refuse")
        assert refusable, done.stderr
        assert "cannot convert" in done.stderr
        assert refusable in done.stderr
    else:
        check_result(trap, before, onnx.load(result))


@pytest.mark.parametrize(
    "layer",
    ["a{i} = Mul(v{i}, c)  b{i} = Mul(a{i}, k{i})", "a{i} = Mul(k{i}, c)  b{i} = Add(a{i}, v{i})"],
    ids=["merged", "folded"],
)
def test_many_small_copies_of_a_shared_constant_do_not_grow_the_file(layer):
    body = "".join(f"{layer.format(i=i)}  v{i + 1} = Tanh(b{i})\n" for i in range(200))
    factors = {f"k{i}": np.float32(1 + i / 1000) for i in range(200)}
    before = proto(f"g (float[32] v0) => (float[32] v200) {{ {body} }}", c=normal(32), **factors)
    assert passwright.optimize(before).ByteSize() <= before.ByteSize() + 4096


def test_no_stored_size_rests_on_a_node_that_has_gone():
    before = proto("""g (float[N] x) => (float[?] y) <int64[1] zero = {0}, int64[1] one = {1},
        int64[2] rest = {0, -1}, float[?] first> {
        first = Slice(x, zero, one)  rows = Reshape(x, rest)  back = Squeeze(rows, one)
        y = Concat<axis = 0>(first, back) }""")
    after = passwright.optimize(before)
    assert "Reshape" not in operators(after)
    assert passwright.optimize(after) == after


def test_a_chain_of_concats_is_merged_in_one_rewrite():
    links = "".join(f"v{i + 1} = Concat<axis = 0>(v{i}, v0)\n" for i in range(2000))
    chain = model(f"g (float[2] v0) => (float[4002] v2000) {{ {links} }}")
    report = passwright.build_pipeline().run(chain)
    assert operators(chain) == ["Concat"]
    assert report.changes == 1


def test_weights_that_are_stored_in_half_precision_stay_so():
    before = proto(
        "g (float[300] x) => (float[300] y) { wide = Cast<to = 1>(w)  y = Pow(x, wide) }",
        w=normal(300).astype(np.float16),
    )
    assert operators(passwright.optimize(before)) == ["Cast", "Pow"]
