"""ONNX's own operator cases, with their inputs made constant."""

import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.backend.test.case import node as node_cases

import passwright
from passwright._ir.const import constant_node_tensor

SHARDS = 5


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.ndarray | np.generic) else None


def folds(case, pipeline):
    """Whether every output became a constant. One that did must be right."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = case.data_sets[0]
    variable = []
    for info, data in zip(model.graph.input, inputs):
        if (array := as_array(data)) is None:
            variable.append(info)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
    del model.graph.input[:]
    model.graph.input.extend(variable)
    model.ir_version = max(model.ir_version, 4)
    result = ir.from_proto(passwright.optimize(model, pipeline=pipeline))
    tensors = [
        constant_node_tensor(value.producer()) if value.producer() else value.const_value
        for value in result.graph.outputs
    ]
    for tensor, data in zip(tensors, expected):
        if tensor is not None and (want := as_array(data)) is not None:
            got = tensor.numpy()
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind in "biuO":
                np.testing.assert_array_equal(got, want)
            else:
                # A spelt-out operator rounds at every step, which shows in half precision.
                steps = {"float16": 2e-3, "bfloat16": 2e-2}.get(want.dtype.name, 0)
                got, want = got.astype(float), want.astype(float)
                atol = max(case.atol, 1e-6, steps * np.abs(want[np.isfinite(want)]).max(initial=0))
                np.testing.assert_allclose(got, want, case.rtol, atol)
    return None not in tensors


@pytest.fixture(scope="module")
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return node_cases.collect_testcases(None)


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_most_node_cases_fold_and_none_wrongly(all_cases, shard):
    cases = all_cases[shard::SHARDS]
    pipeline, folded, faults = passwright.build_pipeline(), [], []
    for case in cases:
        try:
            folded += [case.name] * folds(case, pipeline)
        except Exception as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(folded)} of {len(cases)} folded")
    assert not faults, "\n".join(faults)
    assert len(folded) >= 0.6 * len(cases)


def in_a_branch(case, constants):
    """The case's graph in both branches of an If, with all inputs but the first `constants`."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    branch = onnx.GraphProto(name="b", node=model.graph.node, output=model.graph.output)
    variable = [onnx.helper.make_tensor_value_info("taken", onnx.TensorProto.BOOL, [])]
    for index, (info, data) in enumerate(zip(model.graph.input, case.data_sets[0][0])):
        if constants and index and (array := as_array(data)) is not None:
            branch.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        else:
            variable.append(info)
    outputs = [onnx.ValueInfoProto(name=f"if_{o.name}", type=o.type) for o in branch.output]
    choice = onnx.helper.make_node(
        "If", ["taken"], [o.name for o in outputs], then_branch=branch, else_branch=branch
    )
    model.graph.CopyFrom(onnx.helper.make_graph([choice], "g", variable, outputs))
    model.ir_version = max(model.ir_version, 4)
    return ir.from_proto(model)


@pytest.mark.slow
@pytest.mark.parametrize("constants", [False, True])
def test_no_case_is_taken_for_a_branch_that_fails(all_cases, constants):
    ruled_out, checked = [], []

    def ask(model, context):
        [node] = model.graph
        checked.append(node)
        if context.rules_out(node, context.subgraphs(node)[0]):
            ruled_out.append(case.name)
        return 0

    pipeline = passwright.Pipeline([ask])
    for case in all_cases:
        if "_expanded" not in case.name and case.model.opset_import[0].domain == "":
            pipeline.run(in_a_branch(case, constants))
    assert not ruled_out and len(checked) > 1000
