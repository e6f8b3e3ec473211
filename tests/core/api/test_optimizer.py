"""Users of onnxscript.optimizer change only the import."""

import inspect

import onnx_ir as ir
import onnxscript.optimizer
import pytest

import passwright
from support import model, normal, operators, proto

FOLDABLE = """g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {3, 4}>
    { s = Add(a, b)  n = Neg(s)  dead = Sin(x)  y = Mul(x, n) }"""
CALLING = """g (float[2] x) => (float[2] y) { y = local.used(x) }
    <domain: "local", opset_import: ["" : 18]> used (a) => (b) { b = Sin(a) }
    <domain: "local", opset_import: ["" : 18]> spare (a) => (b) { b = Cos(a) }"""
LOCAL = ', "local" : 1'


def test_every_name_and_parameter_is_there():
    assert set(onnxscript.optimizer.__all__) <= set(passwright.__all__)
    assert passwright.FOLDED_FROM_KEY == onnxscript.optimizer.FOLDED_FROM_KEY
    theirs, ours = (
        inspect.signature(m.optimize).parameters for m in (onnxscript.optimizer, passwright)
    )
    assert all(ours[name].kind == each.kind for name, each in theirs.items())


def test_a_model_changes_in_place_and_a_proto_does_not():
    in_place, given = model(FOLDABLE), proto(FOLDABLE)
    assert passwright.optimize(in_place) is in_place and operators(in_place) == ["Mul"]
    assert operators(passwright.optimize(given)) == ["Mul"] and given == proto(FOLDABLE)
    assert passwright.optimize_ir(model(FOLDABLE), 1) is None


@pytest.mark.parametrize("limit", ["input_size_limit", "output_size_limit"])
def test_size_limits(limit):
    assert operators(passwright.optimize(proto(FOLDABLE), **{limit: 1})) == ["Add", "Neg", "Mul"]
    assert operators(passwright.optimize(proto(FOLDABLE), **{limit: 2})) == ["Mul"]


def test_large_weights_fold_by_default():
    source = proto(
        "g (float[1,600] x) => (float[1,600] y) { t = Neg(w)  y = MatMul(x, t) }",
        w=normal(600, 600),
    )
    assert operators(passwright.optimize(source)) == ["MatMul"]


def test_inlining():
    assert operators(passwright.optimize(proto(CALLING, imports=LOCAL), inline=False)) == ["used"]
    calling = model(CALLING, imports=LOCAL)
    assert passwright.inline(calling) is None
    assert (operators(calling), calling.functions) == (["Sin"], {})


def test_inlining_that_would_grow_the_file_must_be_asked_for():
    body = "".join(f"t{i + 1} = Sin(t{i})\n" for i in range(20))
    calls = "".join(f"v{i + 1} = local.f(v{i})\n" for i in range(100))
    source = proto(
        f'g (float[2] v0) => (float[2] v100) {{ {calls} }} <domain: "local", opset_import: ["" : 18]> f (t0) => (t20) {{ {body} }}',
        imports=LOCAL,
    )
    assert operators(passwright.optimize(source)) == ["f"] * 100
    assert operators(passwright.optimize(source, inline=True)) == ["Sin"] * 2000


def test_any_number_of_calls_is_inlined_if_that_costs_nothing():
    calls = "".join(f"v{i + 1} = local.f(v{i})\n" for i in range(500))
    body = '<domain: "local", opset_import: ["" : 18]> f (a) => (b) { b = Sin(a) }'
    source = proto(f"g (float[2] v0) => (float[2] v500) {{ {calls} }} {body}", imports=LOCAL)
    assert operators(passwright.optimize(source)) == ["Sin"] * 500


def test_shape_inference_annotates_when_asked():
    source = proto("g (float[N] x) => (float[N] y) { t = Sin(x)  y = Cos(t) }")
    assert not passwright.optimize(source).graph.value_info
    [info] = passwright.optimize(source, onnx_shape_inference=True).graph.value_info
    assert (info.name, info.type) == ("t", source.graph.input[0].type)


@pytest.mark.parametrize("make", [model, proto])
def test_the_small_functions_work_in_place(make):
    source = make(FOLDABLE)
    result = passwright.fold_constants(source)
    assert result and result.modified and operators(source) == ["Sin", "Mul"]
    folded = result.model.graph.initializers["n"]
    assert folded.meta[passwright.FOLDED_FROM_KEY] == {"a", "b", "s"}
    assert folded.metadata_props[passwright.FOLDED_FROM_KEY] == "['a', 'b', 's']"
    assert not passwright.fold_constants(source)
    assert passwright.remove_unused_nodes(source) is None and operators(source) == ["Mul"]
    calling = make(CALLING, imports=LOCAL)
    passwright.remove_unused_functions(calling)
    assert len(calling.functions) == 1


def test_should_fold():
    source = model(FOLDABLE)
    passwright.fold_constants_ir(source, should_fold=lambda node: node.op_type != "Neg" and None)
    assert operators(source) == ["Neg", "Sin", "Mul"]


def test_basic_constant_propagation():
    source = model(
        'g () => (int64[] y, string s) { y = Constant<value_ints = [1, 2]>()  s = Constant<value_string = "a">() }'
    )
    passwright.basic_constant_propagation(source.graph)
    assert [value.const_value.numpy().tolist() for value in source.graph.outputs] == [[1, 2], b"a"]
    assert source.graph.outputs[0].shape == ir.Shape([2])


def test_a_number_folds_beside_a_large_weight():
    text = "g (float[N] x) => (float[N] y) <double c = {2}> { k = CastLike(c, w)  y = Mul(x, k) }"
    result = passwright.optimize(
        proto(text, w=normal(64, 64)), passes="fold_constants", verify=True
    )
    assert operators(result) == ["Mul"]
