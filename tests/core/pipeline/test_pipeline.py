import json
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Builder, Pass, PassRegistry, Pipeline, RulePass, UsageError, Value, rule
from support import assert_same, model, normal, operators, proto, run

CHAIN = "g (float[2] x) => (float[2] y) { a = Identity(x)  b = Neg(a)  c = Neg(b)  y = Sin(c) }"
FORMATS = Path(__file__).parent / "formats"


def registry_of(**options):
    registry = PassRegistry()
    for name, keywords in options.items():
        registry.add(lambda model: 0, name=name, **keywords)
    return registry


def order(registry, names, **choices):
    return "".join(
        p.name for p in passwright.build_pipeline(passes=names, registry=registry, **choices)
    )


def test_order_is_by_stage_then_constraints_then_as_named():
    registry = registry_of(
        a={}, b={}, c={"before": ["a"]}, d={"stage": "prepare"}, e={"after": ["*"]}
    )
    assert order(registry, "e,a,b,c,d") == "dbcae"
    assert order(registry, "b, a") == "ba"


def test_the_default_target_goes_in_its_own_order_after_what_was_named():
    registry = registry_of(a={}, b={}, c={}, d={})
    registry.add_target(passwright.Target("default", add=["c", "b", "a"]))
    registry.add_target(passwright.Target("t", add=["d"], skip=["b"]))
    assert order(registry, None) == "cba"
    assert order(registry, None, target="t") == "dca"
    assert order(registry, None, target="t", add="b", skip="a") == "bdc"


def test_impossible_orders():
    registry = registry_of(
        a={"after": ["b"]}, b={"after": ["a"]}, c={"stage": "prepare", "after": ["a"]}
    )
    with pytest.raises(UsageError, match="cycle: a before b before a"):
        order(registry, "a,b")
    with pytest.raises(UsageError, match="'a' must run before 'c', but its stage"):
        order(registry, "a,c")


def test_a_needed_pass_must_be_in_the_pipeline():
    pipeline = passwright.build_pipeline(passes="b", registry=registry_of(a={}, b={"needs": ["a"]}))
    with pytest.raises(UsageError, match="'b' needs 'a'"):
        pipeline.run(model(CHAIN))


def test_editing():
    pipeline = Pipeline(["a", "b"], registry=registry_of(a={}, b={}, c={}, d={"stage": "finish"}))
    pipeline.insert("c", before="b")
    pipeline.append("d", stage="prepare")
    pipeline.remove("a")
    assert [each.name for each in pipeline] == ["d", "c", "b"]


class Swap(RulePass, name="swap"):
    @rule("Sin(x)")
    def there(self, op: Builder, x: Value):
        return op.Cos(x)


class SwapBack(RulePass, name="swap_back"):
    @rule("Cos(x)")
    def back(self, op: Builder, x: Value):
        return op.Sin(x)


def test_rules_that_undo_each_other_are_named():
    with pytest.raises(ir.passes.PassError, match=r"keep firing: .*swap \(there\)") as caught:
        Pipeline([Swap, SwapBack]).run(model(CHAIN))
    assert "swap_back (back)" in str(caught.value)


def test_a_loop_that_does_not_settle_names_its_passes():
    registry = registry_of(calm={"stage": "simplify"})
    registry.add(lambda model: 1, name="restless", stage="simplify")
    with pytest.raises(ir.passes.PassError, match=r"keep firing: restless$"):
        Pipeline(["calm", "restless"], registry=registry).run(model(CHAIN))


@pytest.mark.parametrize(
    ("counts", "options", "runs"),
    [
        ([None], {}, 1),
        ([2, 1, 0], {}, 3),
        ([1] * 9, {"steps": 2}, 2),
        ([0] * 9, {"steps": 4}, 1),
        ([0] * 9, {"steps": 4, "early_stop": False}, 4),
    ],
)
def test_counts_drive_the_loop(counts, options, runs):
    left = list(counts)
    pipeline = Pipeline(**options)
    pipeline.append(lambda model: left.pop(0), stage="fuse")
    pipeline.run(model(CHAIN))
    assert len(counts) - len(left) == runs


def test_an_error_names_the_pass_and_those_before_it():
    def broken(model):
        raise KeyError("oops")

    with pytest.raises(
        ir.passes.PassError, match=r"'broken' failed: KeyError: 'oops'\n.*eliminate_identity"
    ):
        Pipeline(["eliminate_identity", broken]).run(model(CHAIN))


def test_onnx_irs_contract_holds():
    class Functional(Pass, in_place=False, changes_input=False):
        def run(self, model, context):
            twin = model.clone()
            twin.graph.name = "new"
            return ir.passes.PassResult(twin, True)

    class Picky(Pass):
        def run(self, model, context):
            return 0

        def ensures(self, model):
            assert model.graph.name == "new"

    original = model(CHAIN)
    assert Functional()(original).model.graph.name == "new" != original.graph.name
    with pytest.raises(ir.passes.PostconditionError):
        Picky()(original)
    nested = ir.passes.PassManager([Pipeline([Functional, Picky, "eliminate_identity"])], steps=2)
    assert nested(original).model is original
    assert (original.graph.name, operators(original)) == ("new", ["Neg", "Neg", "Sin"])


def test_a_predicate_pass_descends_into_subgraphs():
    class DropNeg(passwright.PredicatePass):
        def initialize(self, model, context):
            return True

        def match(self, node, context):
            return node.op_type == "Neg"

        def transform(self, node, context):
            context.replace(node.outputs[0], node.inputs[0])
            return True

    branching = model(
        """g (float[2] x, bool c) => (float[2] y) { n = Neg(x)
        y = If(c) <then_branch = a () => (float[2] p) { p = Neg(n) }, else_branch = b () => (float[2] q) { q = Sin(n) }> }"""
    )
    result = DropNeg()(branching)
    assert (result.count, result.initialized, result.finalized) == (2, True, False)
    assert sorted(node.op_type for node in branching.graph.all_nodes()) == ["Identity", "If", "Sin"]
    onnx.checker.check_model(ir.to_proto(branching), full_check=True)


def test_check_each_blames_the_pass_that_broke_the_graph():
    def vandal(model):
        model.graph.remove(model.graph[0])

    class Careless(RulePass, name="careless", stage="simplify"):
        @rule("Sin(x)")
        def no_kernel(self, op: Builder, x: Value):
            return op.Concat(x, axis=5)

    with pytest.raises(
        ir.passes.PassError, match="'vandal' left an invalid model: Neg 'b' reads 'a'"
    ):
        Pipeline([vandal]).run(model(CHAIN), check_each=True)
    with pytest.raises(ir.passes.PassError, match="'careless' left an invalid model"):
        Pipeline([Careless, "eliminate_identity"]).run(model(CHAIN), check_each=True)


def test_instruments_see_each_pass():
    events = []

    class Log(passwright.Instrument):
        def before_pass(self, name, model):
            events.append(name)

        def after_pass(self, name, model, changes):
            events.append(changes)

    Pipeline(["eliminate_identity"]).run(model(CHAIN), instruments=[Log()])
    assert events == ["eliminate_identity", 1, "eliminate_identity", 0]


def test_dumps_share_their_weights(tmp_path):
    source = proto(CHAIN.replace("Sin(c)", "MatMul(c, w)").replace("2", "64"), w=normal(64, 64))
    passwright.optimize(source, dump_dir=tmp_path)
    names = ["000-input", "001-eliminate_consecutive_idempotent_ops", "002-eliminate_identity"]
    assert [path.stem for path in sorted(tmp_path.glob("*.onnx"))] == names
    assert (tmp_path / "weights.data").stat().st_size == 64 * 64 * 4
    for path in tmp_path.glob("*.onnx"):
        assert_same(run(source, x=normal(64)), run(path, x=normal(64)))


def test_toml_runs_again_to_the_same_bytes():
    pipeline = passwright.build_pipeline(
        skip="eliminate_identity", settings={"fold_constants.input_size_limit": 5}
    )
    again = Pipeline.from_toml(pipeline.to_toml())
    assert again.to_toml() == pipeline.to_toml()
    assert again["fold_constants"].input_size_limit == 5
    first, second = (passwright.optimize(proto(CHAIN), pipeline=each) for each in (pipeline, again))
    assert first == second and "Identity" in operators(first)


def test_a_pipeline_file_of_format_1_still_opens(tmp_path):
    after = passwright.optimize(
        proto(CHAIN), pipeline=FORMATS / "pipeline-1.toml", report=tmp_path / "r.json"
    )
    assert operators(after) == ["Neg", "Neg", "Sin"]
    assert (
        "written with pack standard 0.0.1"
        in json.loads((tmp_path / "r.json").read_text())["warnings"][0]
    )
    with pytest.raises(UsageError, match="reads pipeline formats up to 2, not 3"):
        Pipeline.from_toml("format = 3")
    with pytest.raises(UsageError, match="a number, without quotes"):
        Pipeline.from_toml('format = "2"')


def test_a_stored_pipeline_runs_without_the_passes_that_a_pack_has_retired():
    pipeline = passwright.build_pipeline(pipeline=FORMATS / "retired-passes.toml")
    assert "npu.fuse_conv_activation" in pipeline
    warnings = pipeline.run(model(CHAIN)).warnings
    assert any(each.startswith("npu.find_unsupported is left out") for each in warnings)
    with pytest.raises(UsageError, match="the target itself names"):
        passwright.build_pipeline(add="npu.find_unsupported")
