import itertools

import onnx_ir as ir
import pytest

import passwright
from passwright import Builder, Pass, Pipeline, Target, UsageError, Value, need, operator, rule
from support import model, normal, operators, proto

RELU = "g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }"


class Tune(Pass, name="acme.tune"):
    level: int = 1

    def run(self, model, context):
        context.graph_attrs["seen"] = context.target, context.runtime, len(context.samples)
        return 0


@operator("acme")
def Silu(op: Builder, x: Value) -> Value:
    return op.Mul(x, op.Sigmoid(x))


def pipeline_of(registry, *targets, **options):
    registry.add(Tune)
    for target in targets:
        registry.add_target(target)
    options.setdefault("target", [target.name for target in targets])
    return passwright.build_pipeline(**options)


def seen_by(pipeline, **options):
    result = model(RELU)
    pipeline.run(result, **options)
    return result.graph.meta["seen"]


def test_a_target_takes_over_what_it_includes_and_overrides_what_differs(registry):
    base = Target(
        "base",
        add=["acme.tune", "fuse_qkv"],
        settings={"acme.tune.level": 2},
        runs=["Add"],
        opsets=(13, 21),
        dtypes=["float16"],
    )
    child = Target(
        "child",
        includes=["base"],
        skip=["fuse_qkv"],
        settings={"acme.tune.level": 3},
        runs=["Relu"],
        opsets=(17, None),
    )
    pipeline = pipeline_of(registry, base, child)
    assert pipeline["acme.tune"].level == 3 and "fuse_qkv" not in pipeline
    target, *_ = seen_by(pipeline)
    assert (target.device, target.opsets, target.dtypes) == ("child", (17, 21), ("float16",))
    assert target.names == {"base", "child"} and target.members[0].runs == ["Add", "Relu"]


def test_the_order_of_targets_makes_no_difference(registry):
    a, b = (
        Target("a", add=["fuse_qkv"], opsets=(20, None)),
        Target("b", add=["fuse_swish"], opsets=(14, 21)),
    )
    pipeline_of(registry, a, b)
    pipelines = [passwright.build_pipeline(target=names) for names in itertools.permutations("ab")]
    assert pipelines[0].to_toml() == pipelines[1].to_toml()
    for pipeline, (given, expected) in itertools.product(pipelines, [(12, 20), (21, 21), (23, 21)]):
        result = passwright.optimize(proto(RELU, opset=given), pipeline=pipeline)
        assert result.opset_import[0].version == expected


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"add": ["fuse_qkv"]}, {"skip": ["fuse_qkv"]}, "a adds fuse_qkv, and b skips it"),
        (
            {"settings": {"acme.tune.level": 2}},
            {"settings": {"acme.tune.level": 3}},
            "to 2 and to 3",
        ),
        ({"opsets": (20, None)}, {"opsets": (None, 17)}, "a needs opset 20 or later, and b 17"),
        ({"dtypes": ["float16"]}, {"dtypes": ["float32"]}, "one computes in float16"),
        ({"runs": [Silu, "Add"]}, {"runs": ["Add"]}, "b does not run acme::Silu"),
        ({"runs": ["Mul"]}, {"runs": ["Add"]}, "no operator in common"),
    ],
)
def test_a_conflict_names_both_targets(registry, first, second, message):
    with pytest.raises(UsageError, match=f"targets a and b conflict: .*{message}"):
        pipeline_of(registry, Target("a", **first), Target("b", **second))


def test_the_user_decides_a_conflict(registry):
    a = Target("a", add=["acme.tune", "fuse_qkv"], settings={"acme.tune.level": 2})
    b = Target("b", skip=["fuse_qkv"], settings={"acme.tune.level": 3})
    pipeline = pipeline_of(registry, a, b, add="fuse_qkv", settings={"acme.tune.level": 5})
    assert pipeline["acme.tune"].level == 5 and "fuse_qkv" in pipeline


def test_targets_may_not_include_each_other(registry):
    with pytest.raises(UsageError, match="include each other: a -> b -> a"):
        pipeline_of(registry, Target("a", includes=["b"]), Target("b", includes=["a"]))


def test_an_opset_that_a_target_does_not_take_is_refused(registry):
    pipeline = pipeline_of(registry, Target("old", opsets=(None, 13)), opset=18)
    with pytest.raises(UsageError, match="takes opsets up to 13, and not 18"):
        pipeline.run(model(RELU, opset=12))


def test_a_target_may_set_a_pass_of_a_pack_that_is_not_installed(registry):
    assert "fuse_gelu" in pipeline_of(registry, Target("a", settings={"absent.tune.level": 2}))


def test_a_pipeline_runs_with_samples_and_for_its_runtime(registry):
    pipeline = pipeline_of(registry, Target("a", add=["acme.tune"], runtime="openvino"))
    target, runtime, samples = seen_by(pipeline, samples=[{"x": normal(2, 4)}])
    assert (target.is_onnxruntime, runtime, samples) == (False, "openvino", 1)
    target, runtime, _ = seen_by(pipeline, runtime="onnxruntime:cpu")
    assert (target.is_onnxruntime, runtime) == (True, "onnxruntime")


def test_portability_binds_the_standard_passes_but_decomposes_nothing(registry):
    def never(node):
        need(False, "a runtime gets HardSwish wrong")

    pipeline = pipeline_of(registry, Target("a", portability={"HardSwish": never}))
    source = "g (float[2] x) => (float[2] y) { h = HardSigmoid<alpha = 0.16666667>(x)  m = Mul(x, h)  y = HardSwish(m) }"
    result = passwright.optimize(proto(source), pipeline=pipeline)
    assert operators(result) == ["HardSigmoid", "Mul", "HardSwish"]


def test_a_fusion_sees_what_legalize_makes(registry):
    @rule("Mul(x, Sigmoid(x))")
    def silu(op: Builder, x: Value) -> Value:
        return op.call(Silu, x)

    registry.add(silu, name="acme.fuse")
    target = Target("acme", add=["acme.fuse"], runs=[Silu, "Mul | Sigmoid"], partitions=False)
    source = proto("g (float[4] x) => (float[4] y) { y = Swish(x) }", opset=24)
    result = passwright.optimize(source, pipeline=pipeline_of(registry, target))
    assert operators(result) == ["Silu"]


@pytest.mark.parametrize("target", ["int8,npu-nhwc", "ort", "mnn", "npu"])
def test_the_printed_pipeline_is_what_runs(target):
    class Log(passwright.Instrument):
        def __init__(self):
            self.names, self.open = {}, set()

        def before_pass(self, name, model):
            assert not (
                self.open and name in ("legalize", "select_kernels", "restore_intermediates")
            )
            self.names[name] = None
            self.open.add(name)

        def after_pass(self, name, model, changes):
            self.open.remove(name)

    graph = "g (float[8,8] x) => (float[8,8] y) { m = MatMul(x, w)  y = Softplus(m) }"
    pipeline, log = passwright.build_pipeline(target=target), Log()
    samples = [{"x": normal(8, 8, seed=seed)} for seed in range(16)]
    pipeline.run(model(graph, opset=12, w=normal(8, 8)), samples=samples, instruments=[log])
    printed = [each.name for each in Pipeline.from_toml(pipeline.to_toml())]
    assert sorted(log.names) == sorted(printed)


def replacing_relu_by(op_type):
    def replace(model: ir.Model) -> int:
        [node] = model.graph
        node.op_type = op_type
        return 1

    return replace


def test_a_pass_that_edits_the_graph_may_not_take_it_off_the_device(registry):
    registry.add(replacing_relu_by("Erf"), name="acme.edit")
    pipeline = pipeline_of(registry, Target("acme", add=["acme.edit"], runs=["Relu"]))
    with pytest.raises(UsageError, match=r"after the pass 'acme\.edit', the target cannot run Erf"):
        pipeline.run(model(RELU))


def test_what_such_a_pass_writes_is_legalized(registry):
    registry.add(replacing_relu_by("Neg"), name="acme.edit", after=["legalize"])
    target = Target("acme", add=["acme.edit"], runs=["Relu | Mul"], partitions=False)
    assert operators(passwright.optimize(proto(RELU), pipeline=pipeline_of(registry, target))) == [
        "Mul"
    ]


def test_a_rewrite_is_judged_without_the_nodes_that_only_make_constants():
    source = """g (float[2,64] x) => (float[2,64] y) <float two = {2}, float eps = {0.00001}> {
        m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes = [-1]>(p)
        e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  y = Mul(n, s) }"""
    result = passwright.optimize(proto(source, opset=17, s=normal(64)), avoid="ConstantOfShape")
    assert operators(result) == ["LayerNormalization"]
