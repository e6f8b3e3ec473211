"""Building nodes at any place of a model or its copy, and reading values inside subgraphs."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Edit
from support import model, normal, operators, run

BRANCHES = """g (float[N,64] x, bool c) => (float[N,64] y) {
    y = If(c) <then_branch = t () => (float[N,64] a) { r = Relu(x)  a = Neg(r) },
               else_branch = e () => (float[N,64] b) { b = Abs(x) }> }"""
# The carried value grows, an If inside runs on every other turn, and there is a scan output.
LOOP = """g (float[2] x, int64 n) => (float[M] y, float[K] sums) <int64 two = {2}> {
    y, sums = Loop(n, "", x) <body = b (int64 i, bool go, float[P] v) => (bool on, float[Q] w, float s) {
        on = Identity(go)  w = Concat<axis=0>(v, x)  s = ReduceSum<keepdims=0>(w)
        m = Mod(i, two)  odd = Cast<to=9>(m)
        unused = If(odd) <then_branch = t () => (float[Q] a) { a = Neg(w) },
                          else_branch = e () => (float[Q] z) { z = Identity(w) }> }> }"""
SCAN = """g (float[2] x, float[3,2] rows) => (float[2] y, float[2,3] all) {
    y, all = Scan(x, rows) <num_scan_inputs=1, scan_output_axes=[1],
        body = b (float[2] v, float[2] row) => (float[2] w, float[2] o) {
            w = Add(v, row)  o = Neg(w) }> }"""


def values(source):
    return {v.name: v for g in source.graphs() for v in (*g.inputs, *(o for n in g for o in n.outputs))}  # fmt: skip


def in_a_pass(source, function, **options):
    found = []

    class Visit(passwright.Pass, name="test.visit"):
        def run(self, model, context):
            found.append(function(model, context))
            return 1

    passwright.optimize(source, pipeline=passwright.Pipeline([Visit()]), **options)
    return found[0]


def evaluated(source, names, *feeds):
    return in_a_pass(source, lambda m, c: list(c.evaluate([values(m)[n] for n in names], feeds)))


@pytest.mark.parametrize("opset", [11, 18])
def test_values_inside_a_branch_exist_only_if_it_runs(opset):
    x = normal(3, 64)
    feeds = [{"x": x, "c": np.array(c)} for c in (True, False)]
    [[r], b, y], [no_r, [b2], _] = evaluated(model(BRANCHES, opset=opset), "rby", *feeds)
    np.testing.assert_array_equal([r, -y, b2], [np.maximum(x, 0), np.maximum(x, 0), abs(x)])
    assert b == no_r == []


def test_values_inside_a_loop_come_once_for_each_turn():
    feeds = [{"x": np.float32([1, 2]), "n": np.array(n)} for n in (4, 0)]
    [w, i, a, sums], never = evaluated(model(LOOP), ["w", "i", "a", "sums"], *feeds)
    assert [each.tolist() for each in w] == [[1, 2] * count for count in (2, 3, 4, 5)]
    assert [each.tolist() for each in i] == [0, 1, 2, 3]
    assert [each.tolist() for each in a] == [[-1, -2] * 3, [-1, -2] * 5]
    assert sums.tolist() == [6, 9, 12, 15]
    assert never[:3] == [[], [], []]


def test_values_inside_a_scan_come_once_for_each_row():
    rows = normal(3, 2)
    [[w, whole]] = evaluated(model(SCAN), ["w", "all"], {"x": np.zeros(2), "rows": rows})
    np.testing.assert_allclose([w, -whole.T], [rows.cumsum(0)] * 2, rtol=1e-6)


def test_a_copy_is_edited_through_the_values_of_its_source():
    source, weight = model(BRANCHES), ir.tensor(normal(64, 64))
    before, named = ir.to_proto(source), values(source)
    edit = Edit.of_copy(source)
    for name in "rb":
        edit.replace(named[name], lambda op, name=name: op.MatMul(named[name], weight))
    edit.replace(named["x"], lambda op: op.Mul(named["x"], 2))
    assert ir.to_proto(source) == before
    onnx.checker.check_model(ir.to_proto(edit.model), full_check=True)
    assert [v.shape for v in edit.model.graph.initializers.values()] == [[64, 64], []]
    x = normal(3, 64)
    for c, rows in [(True, -np.maximum(2 * x, 0)), (False, abs(2 * x))]:
        [y] = run(edit.model, x=x, c=np.array(c))
        np.testing.assert_allclose(y, rows @ weight.numpy(), atol=1e-4)


def test_a_pass_builds_a_branch_in_the_live_model():
    source = model("g (float[4] x) => (float[4] y) { r = Relu(x)  y = Neg(r) }")

    def switch(source, context):
        edit, y = context.edit(), source.graph.outputs[0]
        on = edit.add_input("on", ir.DataType.BOOL, [])
        edit.replace(y, lambda op: op.If(
            on, then_branch=op.subgraph(lambda op: op.Add(y, 1)), else_branch=op.subgraph(lambda op: y)
        ))  # fmt: skip

    in_a_pass(source, switch)
    onnx.checker.check_model(ir.to_proto(source), full_check=True)
    assert source.graph.outputs[0].name == "y"
    found = [run(source, x=np.float32([1, 2, 3, -4]), on=np.array(c))[0] for c in (True, False)]
    assert np.array(found).tolist() == [[0, -1, -2, 1], [-1, -2, -3, 0]]


def test_an_error_in_a_block_leaves_no_node():
    edit = Edit.of(model(BRANCHES))
    x = edit.model.graph.inputs[0]
    with pytest.raises(passwright.Refusal, match="opset 18 has no Gelu"), edit.at_end() as op:
        op.Gelu(op.Neg(x))
    assert operators(edit.model) == ["If"] and len(x.uses()) == 2


def test_blocks_are_mapped_only_when_they_are_saved(tmp_path):
    table, sizes = normal(6000, 512), []
    passwright.save(model("g (int64[N] i) => (float[N,512] y) { y = Gather(w, i) }", w=table), tmp_path / "a.onnx")  # fmt: skip
    source = passwright.load(tmp_path / "a.onnx")

    def signs(rows):
        sizes.append(len(rows))
        return np.sign(rows).astype(np.int8)

    def shrink(source, context):
        [node] = source.graph
        w, i = context.const(node.inputs[0]), node.inputs[1]
        context.rewrite(node, lambda op: op.Cast(op.Gather(op.map_blocks(w, signs), i), to=1))
        return list(sizes)

    assert in_a_pass(source, shrink) == [1]
    passwright.save(source, tmp_path / "b.onnx")
    assert max(sizes) <= 2048
    np.testing.assert_array_equal(run(tmp_path / "b.onnx", i=np.arange(6000))[0], np.sign(table))


def test_a_large_weight_is_rounded_without_nodes():
    weight = normal(2600, 2600)
    source = model(
        """g (float[2600] x) => (float[2600,2600] y) <float s = {0.1}, float low = {-20}> {
            d = Div(w, s)  r = Round(d)  c = Clip(r, low)  q = Cast<to=3>(c)
            y = DequantizeLinear<axis=0>(q, x) }""",
        w=weight,
    )
    passwright.optimize(source)
    [node] = source.graph
    expected = np.rint(weight / np.float32(0.1)).clip(-20)
    np.testing.assert_array_equal(node.inputs[0].const_value.numpy(), expected)
