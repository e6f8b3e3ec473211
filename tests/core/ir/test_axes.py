"""The table of axes and the traits, held against ONNX's schemas and its own node cases."""

import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import passwright
from passwright import Refusal, Trait, axes_of, operator, operators_with
from passwright._ir.axes_table import BY_OPERATOR
from passwright._rewrite.body_inference import open_workspace
from support import model

SCHEMAS = {each.name: each for each in onnx.defs.get_all_schemas() if not each.domain}
HAS_EVERY_OPERATOR = onnx.defs.onnx_opset_version() >= 29


def axes_of_last(source, operators=()):
    with open_workspace(source, operators).activated():
        return axes_of(source.graph[-1])


@pytest.mark.skipif(not HAS_EVERY_OPERATOR, reason="this onnx lacks the newest operators")
def test_the_tables_name_only_real_operators():
    assert {*BY_OPERATOR, *operators_with(~Trait(0))} <= set(SCHEMAS)


@pytest.mark.parametrize(
    ("trait", "attribute"), [(Trait.ALONG_AXIS, "axis"), (Trait.REDUCES, "keepdims")]
)
def test_a_trait_promises_no_attribute_that_a_schema_lacks(trait, attribute):
    assert all(attribute in SCHEMAS[n].attributes for n in operators_with(trait) if n in SCHEMAS)


def test_an_operator_that_treats_all_axes_alike_names_none():
    alike = operators_with(Trait.ELEMENTWISE | Trait.UNARY)
    assert not [n for n in alike if n in SCHEMAS and {"axis", "axes"} & {*SCHEMAS[n].attributes}]


def inputs_of(case):
    given = case.data_sets[0][0]
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in given]


def with_constant_inputs(case):
    """The case as a model whose shapes and settings are all known."""
    copy = onnx.ModelProto()
    copy.CopyFrom(case.model)
    for info, array in zip(copy.graph.input, inputs_of(case)):
        copy.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), info.name))
    del copy.graph.input[:]
    copy.ir_version = max(copy.ir_version, 4)
    return ir.from_proto(copy)


def check_case(case, axes):
    """Along an independent axis, rotating the inputs must rotate the results."""
    [node], inputs = case.model.graph.node, inputs_of(case)
    feed = dict(zip((each.name for each in case.model.graph.input), map(np.asarray, inputs)))
    evaluator = ReferenceEvaluator(case.model)
    expected = evaluator.run(None, {name: array.copy() for name, array in feed.items()})
    results = [labels for name, labels in zip(node.output, axes.outputs) if name]
    assert [len(labels) for labels in results] == [np.ndim(each) for each in expected]
    independent = [label for label in set(axes.outputs[0]) if axes.is_independent(label)]
    for label in independent:
        rolled = {name: array.copy() for name, array in feed.items()}
        for index, axis in axes.places(label):
            if (name := node.input[index]) in feed:
                rolled[name] = np.roll(rolled[name], 1, axis)
        for labels, old, new in zip(results, expected, evaluator.run(None, rolled)):
            want = np.roll(old, 1, labels.index(label)) if labels else old
            if want.dtype.kind in "OU":
                np.testing.assert_array_equal(new, want)
            else:
                np.testing.assert_allclose(new.astype(float), want.astype(float), 2e-3, 1e-5)
    return len(independent)


@pytest.mark.slow
def test_the_table_agrees_with_the_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = node_cases.collect_testcases(None)
    seen, checked, faults = set(), 0, []
    for case in cases:
        nodes, inputs = case.model.graph.node, inputs_of(case)
        is_plain = all(isinstance(each, np.ndarray | np.generic) for each in inputs)
        if len(nodes) != 1 or not is_plain or sum(each.size for each in inputs) > 5000:
            continue
        try:
            axes = axes_of_last(with_constant_inputs(case))
        except Refusal:
            continue
        seen.add(nodes[0].op_type)
        try:
            with warnings.catch_warnings(action="ignore"):
                checked += check_case(case, axes)
        except AssertionError as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:200]}")
    assert not faults, "\n".join(faults)
    assert checked > 1000
    assert set(BY_OPERATOR) & set(SCHEMAS) <= seen


def test_a_gemm_may_have_a_batch():
    text = "g (float[3,4,5] a, float[4,2] b) => (float[3,5,2] y) { y = Gemm<transA=1>(a, b) }"
    if not HAS_EVERY_OPERATOR:
        pytest.skip("this onnx has no such Gemm")
    axes = axes_of_last(model(text, opset=29))
    assert [axes.places(label) for label in axes.outputs[0]] == [[(0, 0)], [(0, 2)], [(1, 1)]]
    sliced = text.replace(
        "[3,5,2] y) { y =", "[1,5,2] y) <int64[1] s = {1}, int64[1] e = {2}> { t ="
    )
    result = passwright.optimize(model(sliced.replace("b) }", "b) y = Slice(t, s, e) }"), opset=29))
    assert [node.op_type for node in result.graph] == ["Slice", "Gemm"]


def test_the_body_of_an_operator_shows_its_independent_axes():
    @operator("acme")
    def Block(op, x, w, bias):
        return op.Softmax(op.Add(op.MatMul(op.Mul(x, 2.0), w), bias), axis=1)

    text = """g (float[N,5,4] x, float[4,3] w, float[1,1,3] b) => (float[N,5,3] y)
        { y = acme.Block(x, w, b) }"""
    axes = axes_of_last(model(text, imports=', "acme" : 1'), [Block])
    batch, tokens, features = axes.outputs[0]
    assert not axes.is_independent(tokens)
    assert (axes.places(batch), axes.places(features)) == ([(0, 0)], [(1, 1), (2, 2)])
    assert axes.is_independent(batch)


def test_a_constant_in_a_body_ties_its_axis_down():
    @operator("acme")
    def Numbered(op, x):
        return op.Add(x, np.arange(4, dtype=np.float32))

    text = "g (float[N,4] x) => (float[N,4] y) { y = acme.Numbered(x) }"
    axes = axes_of_last(model(text, imports=', "acme" : 1'), [Numbered])
    assert list(map(axes.is_independent, axes.outputs[0])) == [True, False]


def test_an_unknown_operator_is_refused():
    text = "g (float[N,4] x) => (float[N,4] y) { y = acme.Secret(x) }"
    with pytest.raises(Refusal, match="Secret has an effect on its axes that is not known"):
        axes_of_last(model(text, imports=', "acme" : 1'))
