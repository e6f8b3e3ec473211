"""The verdict is about the model as a user loads it, with the user's own samples and sizes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import LoadOptions, OnnxRuntime, Pipeline, UsageError, VerificationError
from support import normal, pack_of, proto

PRODUCT = "g (float[8,32] x) => (float[8,32] y) { h = MatMul(x, w)  y = Tanh(h) }"
W = normal(32, 32) / 6


def test_a_fault_of_the_runtimes_own_optimizer_is_found(monkeypatch):
    real = passwright.Session.__init__

    def with_faulty_fusion(self, model, backend, *, optimize=True, **options):
        model = model.clone()
        for node in model.graph if optimize else ():
            node.op_type = "Mul" if node.op_type == "Sum" else node.op_type
        real(self, model, backend, optimize=optimize, **options)

    monkeypatch.setattr(passwright.Session, "__init__", with_faulty_fusion)
    add, summed = (
        proto(f"g (float[4] a, float[4] b) => (float[4] y) {{ y = {name}(a, b) }}")
        for name in ("Add", "Sum")
    )
    found = passwright.verify(add, summed)
    assert found.verdict == "different" and "default optimizations, but not without" in found.reason
    assert passwright.verify(summed, summed).verdict == "equal"  # the original gives the same there


class Narrow(passwright.Runtime):
    """By default it is off by `error`, which it puts down to bfloat16."""

    name = "narrow"
    isolated = False
    settings = ("error", "fixed")

    def load(self, path, options):
        run = OnnxRuntime().load(path, LoadOptions())
        if not options.optimize and "fixed" not in options.settings:
            return passwright.LoadedModel(run, settings={"PRECISION": "f32"})
        has_sum = any(node.op_type == "Sum" for node in onnx.load(path).graph.node)
        gain = 1 + float(options.settings["error"]) * (10 if has_sum else 1)
        return passwright.LoadedModel(
            lambda feed: {name: array * np.float32(gain) for name, array in run(feed).items()},
            dtype="bfloat16",
        )


@pytest.mark.parametrize(
    ("options", "last", "verdict", "words"),
    [
        (
            {"error": "0.01"},
            "Identity",
            "equal",
            "PRECISION=f32; with its defaults it runs computing in bfloat16",
        ),
        (
            {"error": "0.01", "fixed": "1"},
            "Identity",
            "equal",
            "where the relative L2 error is 0.01",
        ),
        ({"error": "0.1", "fixed": "1"}, "Identity", "equal", "and the first model's is 0.1"),
        ({"error": "0.01"}, "Sum", "different", "its relative L2 error is 0.1, above 0.05"),
        ({"error": "0.5", "fixed": "1"}, "Identity", "different", "its relative L2 error is 0.5"),
    ],
)
def test_a_runtime_in_half_precision_says_so(registry, options, last, verdict, words):
    registry.add_pack(pack_of(Narrow()))
    second = proto(PRODUCT.replace("y = Tanh(h)", f"t = Tanh(h)  y = {last}(t)"), w=W)
    found = passwright.verify(
        proto(PRODUCT, w=W), second, runtime="narrow", runtime_options=options
    )
    assert found.verdict == verdict and words in found.reason


TWO = """g (float[2,4] a, float[2,4] b, float k) => (float[2,4] y) <float k = {2}>
    { m = Mul(a, k)  y = Sub(m, b) }"""
A, B = normal(2, 4), normal(2, 4, seed=1)


def seen_by_a_pass(registry, sample, **options):
    seen = []

    def look(model, context):
        seen.extend(context.samples)
        return 0

    registry.add(look, name="acme.look")
    passwright.optimize(proto(TWO), add="acme.look", samples=[sample], verify=True, **options)
    return seen[0]


@pytest.mark.parametrize(
    ("options", "sample", "expected"),
    [
        ({"rename": {"a": "left"}}, {"a": A, "b": B}, {"left": A, "b": B}),
        ({"rename": {"a": "left"}}, {"left": A, "b": B}, {"left": A, "b": B}),
        ({"rename": {"a": "b", "b": "a"}}, {"a": A, "b": B}, {"b": A, "a": B}),
        ({"inputs": "m,b"}, {"a": A, "b": B}, {"m": 2 * A, "b": B}),
        ({"inputs": "m,b"}, {"m": A, "b": B}, {"m": A, "b": B}),
        ({"inputs": "m,b", "rename": {"m": "a"}}, {"a": A, "b": B}, {"a": 2 * A, "b": B}),
        ({"outputs": "m"}, {"a": A, "b": B}, {"a": A}),
    ],
)
def test_samples_reach_the_inputs_that_they_were_made_for(registry, options, sample, expected):
    seen = seen_by_a_pass(registry, sample, **options)
    assert seen.keys() == expected.keys()
    for name in seen:
        np.testing.assert_array_equal(seen[name], expected[name])


@pytest.mark.parametrize(
    ("options", "sample", "message"),
    [
        ({"inputs": "m,b"}, {"b": B}, "cannot compute 'm' from feed 1"),
        ({"outputs": "m"}, {"b": B}, "has none of the inputs that the result takes"),
        ({"rename": {"a": "left"}}, {"lft": A}, "'lft', which is no input; did you mean 'left'"),
    ],
)
def test_a_sample_that_cannot_reach_its_input_is_an_error(registry, options, sample, message):
    with pytest.raises(UsageError, match=message):
        seen_by_a_pass(registry, sample, **options)


def test_a_sample_must_fit_a_pinned_shape_and_a_frozen_default():
    source = proto(TWO.replace("2,4", "N,4"))
    with pytest.raises(UsageError, match=r"has 'a' as \[2, 4\], but the result takes \[3,4\]"):
        passwright.optimize(source, pin={"N": 3}, feeds=[{"a": A, "b": B}], verify=True)
    with pytest.raises(UsageError, match="another value for 'k', which is now constant"):
        passwright.optimize(
            source,
            add="freeze_initializers",
            feeds=[{"a": A, "b": B, "k": np.float32(3)}],
            verify=True,
        )


def test_the_verdict_names_inputs_that_the_samples_lack():
    found = passwright.verify(proto(TWO), proto(TWO), feeds=[{"a": A}])
    assert "with 'b' generated" in found.reason


def freeing(name):
    """A pass that only declares the first size to be free, whatever the graph does."""

    def free(model: ir.Model) -> int:
        for value in (*model.graph.inputs, *model.graph.outputs):
            value.shape = ir.Shape([name, *value.shape[1:]])
        return 1

    registry = passwright.PassRegistry()
    registry.add(free, stage="prepare", changes_interface=True)
    return Pipeline(["free"], registry=registry)


@pytest.mark.parametrize(
    ("size", "body", "name", "outcome"),
    [
        (1, "y = Relu(x)", "batch", None),
        (1, "m = ReduceMax(x)  y = Sub(x, m)", "batch", "differs from its samples, run one by one"),
        (1, "r = Reshape(x, fixed)  y = Relu(r)", "batch", "fails when 'batch' is larger"),
        (1, "r = Reshape(x, fixed)  y = Relu(r)", "length", "takes with another 'length'"),
        (1, "y = CumSum(x, zero)", "time", None),
        (2, "y = Softmax<axis = 0>(x)", "batch", None),  # which mixes its rows by design
    ],
)
def test_a_freed_size_is_checked_at_new_sizes(size, body, name, outcome):
    source = proto(
        f"g (float[{size},4] x) => (float[{size},4] y) <int64[2] fixed = {{1, 4}}, int64 zero = {{0}}> {{ {body} }}"
    )
    if outcome is None:
        passwright.optimize(source, pipeline=freeing(name), verify=True)
        return
    with pytest.raises(VerificationError, match=outcome):
        passwright.optimize(source, pipeline=freeing(name), verify=True)


def test_one_size_can_be_freed_and_another_pinned():
    source = proto("g (float[1,n] x) => (float[1,n] y) { y = Relu(x) }")
    result = passwright.optimize(
        source, dynamic={"x:0": "batch"}, pin={"n": 4}, rename={"x": "in"}, verify=True
    )
    assert [
        d.dim_param or d.dim_value for d in result.graph.input[0].type.tensor_type.shape.dim
    ] == ["batch", 4]


@pytest.mark.parametrize(("factor", "is_right"), [("m", True), ("two", False), ("hole", False)])
def test_a_pass_may_leave_masked_positions_open(factor, is_right):
    source = proto("""g (float[b,n] x, int64[b,n] mask) => (float[b,n] y, float[b,n] m, float[b,n] two, float[b,n] hole)
        { y = Tanh(x)  m = Cast<to = 1>(mask)  two = Add(m, m)  s = Mul(x, m)  hole = Div(s, s) }""")

    def open_padding(model, context):
        values = {value.name: value for value in model.graph.outputs}
        model.graph.sort()
        with (edit := context.edit()).at_end() as op:
            masked = op.Mul(op.Tanh(model.graph.inputs[0]), values[factor])
        edit.replace(values["y"], lambda op: masked)
        context.declare_unspecified("y", "mask")
        return 1

    if is_right:
        passwright.optimize(source, pipeline=Pipeline([open_padding]), verify=True)
        return
    with pytest.raises(VerificationError, match="output 'y'"):
        passwright.optimize(source, pipeline=Pipeline([open_padding]), verify=True)
