"""Devices that differ from the example chip, and mistakes in describing one."""

import pytest

import passwright
from passwright import NHWC, Attrs, Const, Target, UsageError, kernel
from passwright.testing import check_pass
from support import model, normal, operators


def convolution(condition=lambda w, conv: None):
    @kernel("Conv(x, w, kernel_shape=_, **conv)", domain="acme")
    def Filter(x: NHWC, w: Const, conv: Attrs) -> NHWC:
        return condition(w, conv)

    return Filter


def pipeline_for(*runs, **support):
    registry = passwright.default_registry().copy()
    registry.add_target(Target("acme", runs=runs, **support))
    return passwright.build_pipeline(passes=[], target="acme", registry=registry)


def residual():
    return model(
        """g (float[1,4,8,8] x) => (float[1,4,6,6] y) {
            a = Conv(x, w)  r = Relu(a)  b = Conv<pads = [1, 1, 1, 1]>(r, w)  y = Add(b, r) }""",
        w=normal(4, 4, 3, 3),
    )


def test_a_device_without_transpose_leaves_the_outer_ones_to_the_cpu():
    pipeline = pipeline_for(convolution(), "Add | Relu")
    result = check_pass(pipeline, residual())
    assert operators(result) == ["Transpose", "acme_0", "Transpose"]
    [partition] = result.functions.values()
    assert [node.op_type for node in partition] == ["Filter", "Relu", "Filter", "Add"]
    on_cpu = pipeline.run(residual()).details["placement"]["cpu_nodes"]
    assert {node["reason"] for node in on_cpu} == {"acme does not run Transpose"}


@pytest.mark.parametrize("refuse", [lambda w, conv: False, lambda w, conv: w.numpy().min() > 0])
def test_a_kernel_whose_condition_returns_false_is_not_used(refuse):
    report = pipeline_for(convolution(refuse), "Transpose").run(residual())
    first = report.details["placement"]["cpu_nodes"][0]
    assert (first["operator"], first["reason"]) == ("Conv", "the condition 'Filter' does not hold")


def test_a_fault_in_a_kernels_condition_is_traced_to_it():
    pipeline = pipeline_for(convolution(lambda w, conv: conv["groups"]), "Transpose")
    with pytest.raises(UsageError, match=r"'Filter' failed: KeyError: 'groups' .*kernels\.py:\d+"):
        pipeline.run(residual())


def test_a_fault_in_a_targets_condition_is_traced_to_it():
    def fits(x):
        return passwright.shape(x)[9] > 1

    with pytest.raises(UsageError, match="the condition 'fits' failed: IndexError"):
        pipeline_for("Relu", tensors=fits).run(residual())
