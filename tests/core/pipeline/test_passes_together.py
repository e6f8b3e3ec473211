"""Passes leave each other's work alone, call each other through the pipeline, and are watched."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import (
    Pass,
    PassRegistry,
    Pipeline,
    RulePass,
    Target,
    Trait,
    UsageError,
    Value,
    operator,
    rule,
)
from support import model, operators, proto

CHAIN = "g (float[2] x) => (float[2] y) { n = Neg(x)  y = Sin(n) }"
FORMATS = Path(__file__).parent / "formats"


def changes(report):
    return {row["name"]: row["changes"] for row in report.passes if row["changes"]}


def test_a_rule_pass_that_asks_to_be_last_is_last():
    registry = PassRegistry()
    registry.add(rule("Sin(Neg(x))")(lambda op, x: op.Cos(x)), name="first")
    registry.add(rule("Neg(x)")(lambda op, x: op.Abs(x)), name="last", after=["*"])
    pipeline = passwright.build_pipeline(passes="last,first", registry=registry)
    assert changes(pipeline.run(model(CHAIN))) == {"first": 1}


def test_the_pipeline_file_shows_which_passes_share_a_sweep():
    text = passwright.build_pipeline(passes="fuse_gelu,fuse_hard_sigmoid").to_toml()
    assert '"fuse_gelu", # one sweep of 2 passes' in text


@pytest.mark.parametrize(("largest_first", "expected"), [(False, ["Abs", "Sin"]), (True, ["Cos"])])
def test_overlapping_rules(largest_first, expected):
    rules = [rule("Neg(x)")(lambda op, x: op.Abs(x)), rule("Sin(Neg(x))")(lambda op, x: op.Cos(x))]
    source = model(CHAIN)
    Pipeline([lambda model, context: context.apply(rules, largest_first=largest_first)]).run(source)
    assert operators(source) == expected


def test_a_programming_error_in_a_subgraph_is_no_refusal():
    source = model(
        """g (float[2] x, bool c) => (float[2] y) { y = If(c) <then_branch = a () => (float[2] p) { p = Sin(x) },
        else_branch = b () => (float[2] q) { q = Neg(x) }> }"""
    )
    with pytest.raises(ir.passes.PassError, match="IndexError"):
        Pipeline([rule("Sin(x)")(lambda op, x: [][0])]).run(source)


def test_simplifying_does_not_undo_an_earlier_lowering():
    split = rule("HardSwish(x)")(lambda op, x: op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5)))
    pipeline, source = (
        passwright.build_pipeline(),
        model("g (float[2] x) => (float[2] y) { y = HardSwish(x) }"),
    )
    pipeline.append(split, stage="lower")
    pipeline.append(lambda model, context: context.simplify(), stage="lower")
    pipeline.run(source)
    assert operators(source) == ["HardSigmoid", "Mul"]


def test_simplifying_from_finalize():
    class Lower(RulePass, stage="lower"):
        @rule("Sin(x)")
        def copy(self, op, x):
            return op.Cos(op.Identity(x))

        def finalize(self, model, context):
            return context.simplify()

    source = model(CHAIN)
    Pipeline(["eliminate_identity", Lower]).run(source)
    assert operators(source) == ["Neg", "Cos"]


@pytest.mark.parametrize(
    ("skip", "expected"), [((), {"eliminate_identity": 1}), ("eliminate_identity", {})]
)
def test_a_pass_runs_another_under_that_ones_name_unless_it_is_skipped(registry, skip, expected):
    registry.add(lambda model, context: 0 * context.run("eliminate_identity"), name="outer")
    pipeline = passwright.build_pipeline(passes="outer", skip=skip)
    for each in (pipeline, Pipeline.from_toml(pipeline.to_toml())):
        assert changes(each.run(model(CHAIN.replace("Neg", "Identity")))) == expected


def test_a_pass_that_is_called_by_itself_can_run_another(registry):
    registry.add(lambda model, context: context.run("eliminate_identity"), name="outer")
    assert operators(registry.get("outer")(model(CHAIN.replace("Neg", "Identity"))).model) == [
        "Sin"
    ]


def test_a_dry_run_changes_nothing():
    def rehearse(model, context):
        with context.dry_run(model.graph[0], opset=11) as op:
            found = op.Unsqueeze(model.graph.inputs[0], [0]).producer()
            assert (len(found.inputs), list(found.attributes)) == (1, ["axes"])
            with pytest.raises(passwright.Refusal):
                op.HardSwish(model.graph.inputs[0])
        return 0

    source = model(CHAIN)
    Pipeline([rehearse]).run(source)
    assert (operators(source), len(source.graph.inputs[0].uses())) == (["Neg", "Sin"], 1)


def test_an_analysis_is_kept_until_the_model_changes():
    made = []

    def count(model, context):
        made.append(len(model.graph))
        return made[-1]

    def ask(model, context):
        seen = [context.analysis(count), passwright.analysis(count)]
        context.rewrite(model.graph[0], lambda op: model.graph.inputs[0])
        assert [*seen, context.analysis(count)] == [2, 2, 1]

    Pipeline([ask]).run(model(CHAIN))
    assert made == [2, 1]


def test_an_operator_in_two_versions_and_with_traits():
    first = operator("acme", name="Act", traits=Trait.DISCONTINUOUS)(lambda op, x: op.Floor(x))
    second = operator("acme", name="Act", version=2)(lambda op, x: op.Sin(x))
    plain = proto("g (float[2] x) => (float[2] y) { y = Floor(x) }")
    for version, verdict in ((1, "equal"), (2, "different"), (3, "could not check")):
        custom = proto(
            "g (float[2] x) => (float[2] y) { y = acme.Act(x) }", imports=f', "acme" : {version}'
        )
        found = passwright.verify(plain, custom, operators=[first, second])
        assert found.verdict == verdict
    assert "declared at version 1 and 2, and not at 3" in found.reason
    seen = []
    Pipeline(
        [
            rule("Floor(x)")(lambda op, x: op.call(first, x)),
            lambda model: seen.append(passwright.traits(model.graph[0])),
        ]
    ).run(ir.from_proto(plain))
    assert seen == [Trait.DISCONTINUOUS]


class Events(passwright.Instrument):
    def __init__(self):
        self.seen = []

    def before_run(self, model):
        self.seen.append("start")

    def on_rewrite(self, name, rule, old, new):
        self.seen.append((name, [node.op_type for node in old], [node.op_type for node in new]))

    def after_run(self, model, report):
        self.seen.append(report.after.nodes)

    def on_failure(self, error):
        self.seen.append("failure")


def test_instruments_see_the_start_each_rewrite_and_the_end():
    @rule("Sin(Neg(x))")
    def fuse(op, x):
        return op.Cos(x)

    events = Events()
    Pipeline([fuse]).run(model(CHAIN), instruments=[events])
    with pytest.raises(ir.passes.PassError):
        Pipeline([lambda model: 1 / 0]).run(model(CHAIN), instruments=[events])
    assert events.seen == ["start", ("fuse", ["Sin", "Neg"], ["Cos"]), 1, "start", "failure"]


def test_the_command_line_exits_normally(tmp_path):
    script = "import sys; from _passwright_script import run; log = open(sys.argv.pop(), 'w'); log.write('kept'); run()"
    subprocess.run(
        [sys.executable, "-c", script, "--version", tmp_path / "log"],
        check=True,
        capture_output=True,
    )
    assert (tmp_path / "log").read_text() == "kept"


class Tune(Pass, name="acme.tune"):
    level: int = 1

    def run(self, model, context):
        context.note(f"level {self.level}")
        return 0


def test_a_target_brings_its_own_flag(registry, cli, tmp_path):
    registry.add(Tune)
    registry.add_target(Target("acme", add=[Tune], flags={"--tuning-level": "acme.tune.level"}))
    onnx.save(proto(CHAIN), tmp_path / "a.onnx")
    command = ["optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--tuning-level"]
    assert "note: level 3" in cli(*command, "3", "--target", "acme")[1]
    assert "must be int" in cli(*command, "high", "--target", "acme")[2]
    assert "works only with --target acme" in cli(*command, "3")[2]


def test_no_rewrite_makes_legal_nodes_illegal(registry):
    def narrow(node):
        passwright.need(passwright.rank(node.inputs[0]) < 2, "HardSwish takes only vectors")

    registry.add_target(Target("acme", conditions={"HardSwish": narrow}))
    body = "{ h = HardSigmoid<alpha = 0.16666667>(x)  y = Mul(x, h) }"
    for shape, expected in (("2", ["HardSwish"]), ("2,2", ["HardSigmoid", "Mul"])):
        source = proto(f"g (float[{shape}] x) => (float[{shape}] y) {body}")
        pipeline = Pipeline.from_toml(passwright.build_pipeline(target="acme").to_toml())
        assert operators(passwright.optimize(source, pipeline=pipeline)) == expected
    with pytest.raises(UsageError, match="no operator 'Rellu'; did you mean 'Relu'"):
        Target("typo", runs=["Rellu"])


class Scale(Pass, name="acme.scale", graph_attrs={"acme.ranges": dict[str, tuple[float, float]]}):
    table: np.ndarray
    extra: object = None

    def run(self, model, context):
        assert (
            context.graph_attrs["acme.ranges"] == {"x": (0, 1.5)} and self.table.dtype == np.float32
        )
        raise ValueError(f"saw {self.table.tolist()}")


def test_a_reproducer_holds_arrays_and_graph_attributes(registry, cli, tmp_path, monkeypatch):
    registry.add(Scale)
    onnx.save(proto(CHAIN), tmp_path / "a.onnx")
    settings = {"acme.scale.table": np.float32([[1, 2]])}
    options = {"add": "acme.scale", "graph_attrs": {"acme.ranges": {"x": (0, 1.5)}}}
    with pytest.raises(ir.passes.PassError, match=r"no reproducer was written: .*'extra' holds a"):
        passwright.optimize_file(
            tmp_path / "a.onnx",
            tmp_path / "b.onnx",
            settings=settings | {"acme.scale.extra": sys},
            **options,
        )
    with pytest.raises(ir.passes.PassError, match="reproducer: "):
        passwright.optimize_file(
            tmp_path / "a.onnx", tmp_path / "b.onnx", settings=settings, **options
        )
    monkeypatch.chdir(tmp_path / "b.onnx.repro")
    status, _, err = cli(*json.loads(Path("reproducer.json").read_text())["command"][1:])
    assert status == 1 and "saw [[1.0, 2.0]]" in err


def test_a_reproducer_of_format_1_still_replays(registry, cli, tmp_path, monkeypatch):
    @rule("Sin(x)")
    def wrong(op, x: Value):
        return op.Cos(x)

    registry.add(wrong)
    monkeypatch.chdir(shutil.copytree(FORMATS / "reproducer-1", tmp_path / "copy"))
    status, _, err = cli(*json.loads(Path("reproducer.json").read_text())["command"][1:])
    assert status == 1 and "rewrite 1 (pass 'wrong', rule 'wrong')" in err


def test_a_pipeline_file_of_format_2_opens():
    pipeline = passwright.build_pipeline(pipeline=FORMATS / "pipeline-2.toml")
    source = model(
        "g (float[2] x) => (float[2] y) { h = HardSigmoid<alpha = 0.16666667>(x)  y = Mul(x, h) }"
    )
    pipeline.run(source)
    assert operators(source) == ["HardSigmoid", "Mul"]
    assert source.graph.meta["acme.table"].tolist() == [[1, 2]]
