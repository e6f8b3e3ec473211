"""ONNX's own operator cases, each with its operator avoided."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import passwright
from passwright_standard.opset import kernels
from support import proto, run, session

# No case of these may keep its operator, if the shapes are fixed and the settings constant.
ALWAYS = {
    *("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization"),
    *("Gelu", "Erf", "Sum", "Gemm", "HardSwish", "Softplus", "Mish", "IsNaN", "Where"),
    *("Softmax", "LogSoftmax", "DepthToSpace", "SpaceToDepth", "Tile", "Flatten", "PRelu"),
}
CANNOT_LOAD = (ort_errors.Fail, ort_errors.NotImplemented, ort_errors.InvalidGraph)


def runs_in_onnxruntime(case):
    inputs, outputs = case.data_sets[0]
    if not all(isinstance(each, np.ndarray | np.generic) for each in (*inputs, *outputs)):
        return False
    try:
        session(case.model)
    except CANNOT_LOAD:
        return False
    return True


@pytest.fixture(scope="module")
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        found = node_cases.collect_testcases(None)
    return [c for c in found if len(c.model.graph.node) == 1 and not c.model.graph.node[0].domain]


@pytest.fixture(scope="module")
def cases(all_cases):
    return list(filter(runs_in_onnxruntime, all_cases))


def prepared(case, is_dynamic):
    """The model with its settings made constant, and its feed."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    feed = {info.name: np.asarray(x) for info, x in zip(model.graph.input, case.data_sets[0][0])}
    for info in list(model.graph.input)[1:]:
        if feed[info.name].dtype == np.int64 or feed[info.name].ndim < 2:
            model.graph.input.remove(info)
            tensor = onnx.numpy_helper.from_array(feed.pop(info.name), info.name)
            model.graph.initializer.append(tensor)
    for info in (*model.graph.input, *model.graph.output) if is_dynamic else ():
        for index, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{index}"
    return model, feed


def assert_close(expected, actual):
    for want, got in zip(expected, actual, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            tolerance = 4e-3 if want.dtype == np.float16 else 1e-4
            lowest = np.finfo(want.dtype).min  # which onnxruntime's Attention writes for -inf
            got, want = np.maximum(got, lowest), np.maximum(want, lowest)
            # The sums of a Fourier transform cancel, and onnxruntime leaves their rounding errors.
            noise = 1e-6 * np.abs(want[np.abs(want) < -lowest]).max(initial=0)
            np.testing.assert_allclose(got, want, tolerance, tolerance + noise)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.slow
@pytest.mark.parametrize(("is_dynamic", "least"), [(False, 500), (True, 450)])
def test_an_avoided_operator_goes_and_the_results_stay(cases, is_dynamic, least):
    replaced, kept, faults = 0, collections.defaultdict(list), []
    for case in cases:
        operator = case.model.graph.node[0].op_type
        model, feed = prepared(case, is_dynamic)
        try:
            expected = run(model, **feed)
        except Exception:
            continue
        try:
            result = passwright.optimize(model, passes="legalize", avoid=operator)
        except passwright.UsageError as error:
            kept[operator].append(f"{case.name}: {error}")
            continue
        try:
            assert operator not in [node.op_type for node in result.graph.node]
            assert_close(expected, run(result, **feed))
            replaced += 1
        except Exception as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert replaced >= least
    assert is_dynamic or not [why for operator in ALWAYS for why in kept[operator]]


@pytest.mark.slow
def test_operators_that_are_too_new_for_onnxruntime(all_cases):
    """These have the newest attribute values, which a rule must not take for older ones."""
    replaced, faults = 0, []
    for case in all_cases:
        inputs, expected = case.data_sets[0]
        is_plain = all(
            isinstance(x, np.ndarray) and x.dtype.kind in "fib" for x in (*inputs, *expected)
        )
        if not is_plain or kernels.is_loaded(case.model.opset_import[0].version):
            continue
        model, feed = prepared(case, is_dynamic=False)
        try:
            result = passwright.optimize(
                model, passes="legalize", avoid=model.graph.node[0].op_type
            )
        except passwright.UsageError:
            continue
        try:
            assert_close(
                expected, list(map(np.asarray, ReferenceEvaluator(result).run(None, feed)))
            )
            replaced += 1
        except Exception as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert replaced or kernels.is_loaded(onnx.defs.onnx_opset_version())


def test_a_scatter_that_averages_is_not_taken_for_an_assignment():
    text = (
        'g (float[4] x, float[2] u) => (float[4] y) { y = ScatterND<reduction = "mean">(x, i, u) }'
    )
    with pytest.raises(passwright.UsageError, match="cannot avoid ScatterND"):
        passwright.optimize(proto(text, 29, 14, i=np.array([[1], [2]])), avoid="ScatterND")
