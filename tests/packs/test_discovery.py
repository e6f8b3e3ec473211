"""Installing a pack makes it available. Only naming it turns it on."""

import json
import tomllib

import onnx
import pytest

from packs.installing import Site, pip_install, wheel
from passwright._cli.main import main

pytestmark = pytest.mark.slow

# Everything in this pack is loud, so that it shows whenever it is imported or turned on.
LOUD = """
import sys
from typing import Annotated

from passwright import *

print(__name__, "imported", file=sys.stderr)
NAME = __name__.removeprefix("pack_")

@operator(f"com.{NAME}")
def Squash(op, x):
    return op.Tanh(x)

@rule("Tanh(x)")
def squash(op, x):
    return op.call(Squash, x)

class Stamp(Pass, name=f"{NAME}.stamp", stage="prepare"):
    "Add a mark to the model's description."

    mark: Annotated[str, "What to add"]
    times: int = 1

    def run(self, model, context):
        model.doc_string = (model.doc_string or "") + self.mark * self.times
        return 1

class Watcher(Instrument):
    def after_pass(self, name, model, changes):
        if changes:
            print(NAME, "saw", name, file=sys.stderr)

@hookimpl
def passwright_register_passes(registry):
    registry.add(squash)
    registry.add(Stamp)

@hookimpl
def passwright_operators():
    return [Squash]

@hookimpl
def passwright_instruments():
    return [Watcher()]

@hookimpl
def passwright_targets():
    yield Target(
        NAME,
        add=[f"{NAME}.squash", f"{NAME}.stamp"],
        skip=["fuse_add_bias_into_conv", "absent.pass"],
        settings={f"{NAME}.stamp.mark": NAME[0]},
    )
    yield Target("contested")
"""


def installed(folder, name, source=LOUD):
    return pip_install(folder / "site", wheel(folder, name, source))


@pytest.fixture(scope="module")
def alpha(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("alpha"), "alpha")


@pytest.fixture(scope="module")
def beta(tmp_path_factory):
    source = LOUD.replace('yield Target("contested")', "")
    return installed(tmp_path_factory.mktemp("beta"), "beta", source)


@pytest.fixture(scope="module")
def rival(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("rival"), "rival")


def optimized(site, model, *flags, **options):
    output = model.with_name("out.onnx")
    done = site.passwright("optimize", model, "-o", output, *flags, **options)
    return onnx.load(output), done.stderr


def test_an_installed_pack_is_listed(alpha):
    assert alpha.listed("packs")["alpha"] == {
        "name": "alpha",
        "distribution": "pack-alpha",
        "version": "1.0",
        "status": "loaded",
        "reason": None,
        "passes": ["alpha.squash", "alpha.stamp"],
        "needs": [],
        "targets": ["alpha", "contested"],
        "operators": ["com.alpha::Squash"],
        "runtimes": [],
    }
    shown = alpha.passwright("show", "alpha.stamp").stdout
    for line in ("Add a mark", "mark: str (required)", "What to add", "times: int = 1"):
        assert line in shown


def test_an_install_does_not_change_what_the_default_pipeline_writes(alpha, npu, model):
    # If alpha's operator were known, the two nodes would be merged.
    onnx.save(
        onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 21, "com.alpha" : 1]>
            g (float[N,1,4,4] x) => (float[N,1,4,4] y) <float[1,1,1,1] w = {2}> {
                t = Conv(x, w)  u = Relu(t)  v = Tanh(u)  copy = Identity(v)
                a = com.alpha.Squash(copy)  b = com.alpha.Squash(copy)  y = Add(a, b)
            }
        """),
        model,
    )
    without, _ = optimized(Site(), model, disable="npu,ort")
    for flags, imports in (((), ""), (("--target", "default"), "pack_alpha imported\n")):
        with_packs, said = optimized(alpha + npu, model, *flags)
        assert with_packs.SerializeToString() == without.SerializeToString()
        assert said == imports
    turned_on, _ = optimized(alpha, model, "--target", "contested")
    assert len(turned_on.graph.node) == len(without.graph.node) - 1


def test_a_target_adds_skips_and_sets_and_turns_on_its_own_packs_instruments(alpha, beta, model):
    report = model.with_name("report.json")
    flags = ["--target", "alpha", "--set", "alpha.stamp.times=2", "--verify", "--report", report]
    result, said = optimized(alpha + beta, model, *flags)
    assert [node.op_type for node in result.graph.node] == ["Conv", "Add", "Relu", "Squash"]
    assert result.doc_string == "aa"
    assert "alpha saw alpha.squash" in said
    assert "alpha saw eliminate_identity" in said
    assert "beta saw" not in said
    assert json.loads(report.read_text())["packs"].keys() == {"standard", "alpha"}


def test_naming_a_pass_turns_its_pack_on(alpha, model):
    result, said = optimized(alpha, model, "--passes", "alpha.squash", "--verify", "--check-each")
    assert result.graph.node[-1].op_type == "Squash"
    assert "alpha saw alpha.squash" in said


def test_order_comes_from_the_user_and_never_from_the_install(alpha, beta, model):
    flags = ["--target", "beta", "--target", "alpha"]
    one, other = (site.passwright("pipeline", *flags) for site in (alpha + beta, beta + alpha))
    assert (one.stdout, one.stderr) == (other.stdout, other.stderr)
    assert tomllib.loads(one.stdout)["packs"]["beta"] == "1.0"
    assert optimized(alpha + beta, model, *flags)[0].doc_string == "ba"
    assert optimized(alpha + beta, model, "--target", "alpha,beta")[0].doc_string == "ab"


def test_the_same_pack_loses_a_clash_in_any_order(alpha, rival):
    for site in (alpha + rival, rival + alpha):
        packs = site.listed("packs")
        assert packs["alpha"]["status"] == "loaded"
        assert packs["rival"]["reason"] == "target 'contested' already belongs to pack 'alpha'"


def test_a_pack_is_switched_off_by_name_or_distribution_without_being_imported(alpha, beta, rival):
    site, disable = alpha + beta + rival, "alpha, pack-beta"
    done = site.passwright("packs", "--json", disable=disable)
    assert done.stderr == "pack_rival imported\n"
    statuses = {record["name"]: record["status"] for record in json.loads(done.stdout)}
    assert statuses.items() >= {"alpha": "disabled", "beta": "disabled", "rival": "loaded"}.items()
    refused = site.passwright("pipeline", "--add", "alpha.squash", disable=disable, status=2)
    assert "the pack 'alpha' is disabled: it is named in PASSWRIGHT_DISABLE" in refused.stderr


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("--add=alpha.squash", "no installed pack has the prefix 'alpha'"),
        ("--target=alpha", "no installed pack has the target 'alpha'"),
    ],
)
def test_a_pack_that_is_not_installed_is_named(choice, message, capsys):
    assert main(["pipeline", choice]) == 2
    assert message in capsys.readouterr().err
