import json
import os
import subprocess

import onnx
import pytest

import passwright
from passwright._api import value_parsing
from support import PASSWRIGHT, ROOT, operators, proto

EXAMPLE = ROOT / "docs" / "example.onnxtxt"


def test_the_summary_and_the_report(tmp_path, cli):
    status, out, err = cli(
        "optimize", EXAMPLE, "-o", tmp_path / "b.onnx", "--report", tmp_path / "r.json", "--profile"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert (status, err) == (0, "")
    assert "Outputs were not compared" in out and "batch_norm" in out
    assert list(report) == [
        "format",
        "before",
        "after",
        "seconds",
        "passes",
        "packs",
        "assumptions",
        "warnings",
        "verification",
        "notes",
    ]
    assert report["after"]["nodes"] == len(operators(onnx.load(tmp_path / "b.onnx")))
    assert report["after"]["bytes"] == (tmp_path / "b.onnx").stat().st_size
    assert {row["name"]: row["changes"] for row in report["passes"]}["fuse_bn_into_conv"] == 1
    assert (report["format"], list(report["packs"])) == (1, ["standard"])


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pytest.importorskip("pty").openpty()
    argv = [PASSWRIGHT, "optimize", EXAMPLE, "-o", tmp_path / "b.onnx"]
    subprocess.run(
        argv,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert b"nodes)" in os.read(ours, 1 << 16)


def test_listing(cli):
    passes = json.loads(cli("list", "--json", "--kind", "fuse", "--improves", "both")[1])
    assert "fuse_bn_into_conv" in [each["name"] for each in passes]
    assert {(each["kind"], each["improves"]) for each in passes} == {("fuse", "both")}
    assert all(each["complete"] for each in json.loads(cli("list", "--json", "--complete")[1]))
    assert "standard" in [each["name"] for each in json.loads(cli("packs", "--json")[1])]
    assert "input_size_limit: int | None = None" in cli("show", "fold-constants")[1]


def test_a_printed_pipeline_runs_to_the_same_bytes_however_it_was_saved(tmp_path, cli):
    flags = "--skip", "fuse-bn-into-conv, fuse_gelu", "--set", "infer_shapes.everywhere = True"
    text = cli("pipeline", *flags)[1]
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    cli("optimize", EXAMPLE, "-o", tmp_path / "a.onnx", *flags)
    cli("optimize", EXAMPLE, "-o", tmp_path / "b.onnx", "--pipeline", tmp_path / "p.toml")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert "BatchNormalization" in operators(onnx.load(tmp_path / "b.onnx"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--passes", "fold_constant"], "did you mean 'fold_constants'"),
        (["--target", "tpu"], "no installed pack has the target 'tpu'"),
        (["--set", "fold_constants.input_size_limit=big"], "must be int | None, got str 'big'"),
        (["--set", "fold_constants.limit=1"], "has no attribute 'limit'"),
        (["--set", "fold_constants"], "expected pass.attribute=value"),
        (
            ["--passes", "fuse_gelu", "--set", "infer_shapes.everywhere=true"],
            "is not in the pipeline",
        ),
        (["--add", "fuse_qkv", "--skip", "fuse_qkv"], "both asked for and skipped"),
        (["--pipeline", "absent.toml"], "no such file"),
        (["--input-shape", "x:1,-3"], "with sizes from 0, or -1, got 'x:1,-3'"),
        (["--feed", "f.npz"], "only with --verify"),
        (["--seed", "0"], "only with --verify"),
        (["--verify", "--feed", EXAMPLE], "not an .npz file of plain arrays"),
        (["--report", EXAMPLE], "would overwrite a model"),
        (["-o", "absent/b.onnx"], "its folder does not exist"),
        (["--bogus"], "unrecognized arguments"),
    ],
)
def test_bad_usage(tmp_path, cli, flags, cause):
    status, out, err = cli("optimize", EXAMPLE, "-o", tmp_path / "b.onnx", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, {"a:0": [1, 3, 8]})
            for text in (
                "a:0:1,3,8",
                "a:0:1x3x8",
                "a:0: 1, 3, 8",
                "a:0:[1,3,8]",
                "a:0:1 3 8",
                "a:0=1,3,8",
                "a:0[1,3,8]",
            )
        ),
        ("x:-1,3,?,None", {"x": [-1, 3, -1, -1]}),
        ("1,3,8,8", {"": [1, 3, 8, 8]}),
        ("(1, 3)", {"": [1, 3]}),
        ("x:", {"x": []}),
        ("my input:2", {"my input": [2]}),
        *(
            (text, {"a": [1, 3], "b": [1, 4]})
            for text in (
                "a:1,3 b:1,4",
                "a:1,3,b:1,4",
                "a=1,3; b=1,4",
                "a:1x3,b:1x4",
                "a[1,3],b[1,4]",
            )
        ),
        ("0:1,3,1:1,4", {"0": [1, 3], "1": [1, 4]}),
    ],
)
def test_shapes_as_people_type_them(text, expected):
    assert value_parsing.shapes([text]) == expected


@pytest.mark.parametrize(
    "words",
    [["a:-1,3", "b:2,4"], ["a=-1,3 b=2,4"], ["a:-1,3", "--input-shape", "b:2,4"]],
)
def test_several_shapes_after_one_flag(tmp_path, cli, words):
    source = proto(
        "g (float[N,K] a, float[M,L] b) => (float[?,?] y, float[?,?] z) { y = Neg(a)  z = Neg(b) }"
    )
    onnx.save(source, tmp_path / "a.onnx")
    assert (
        cli("optimize", "--input-shape", *words, tmp_path / "a.onnx", "-o", tmp_path / "b.onnx")[0]
        == 0
    )
    inputs = passwright.load(tmp_path / "b.onnx").graph.inputs
    assert [str(value.shape) for value in inputs] == ["[N,3]", "[2,4]"]


def test_explain_groups_like_misses(tmp_path, cli):
    def gelu(i, curve):
        return f"d{i} = Div(v{i}, r)  e{i} = {curve}(d{i})  a{i} = Add(e{i}, one)  m{i} = Mul(v{i}, a{i})  v{i + 1} = Mul(m{i}, half)\n"

    body = gelu(0, "Erf") + gelu(1, "Sin") + gelu(2, "Sin")
    constants = "float r = {1.4142135}, float one = {1}, float half = {0.5}"
    onnx.save(
        proto(f"g (float[2] v0) => (float[2] v3) <{constants}> {{ {body} }}", opset=20),
        tmp_path / "a.onnx",
    )
    lines = cli("explain", tmp_path / "a.onnx", "fuse_gelu")[1].splitlines()
    assert lines[0] == "exact fired once" and "Erf 'e0'" in lines[1]
    assert lines[2].endswith("times: expected Erf, found Sin") and "Add 'a1'" in lines[3]


def test_listing_a_pack_that_is_not_there(cli):
    status, out, err = cli("list", "--pack", "nope")
    assert (status, out) == (2, "")
    assert "no pack 'nope' is loaded" in err


def test_show_says_what_a_target_sets(cli):
    assert "may_grow: bool = True (target default sets False)" in cli("show", "inline_functions")[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[stages]\nsteps = 2", "'steps' is under [stages], and belongs at the top"),
        ("[stages.simplify]\nsteps = 2", "stage 'simplify' must be a list"),
        ("[stages]\nfuze = []", "did you mean 'fuse'"),
    ],
)
def test_a_misplaced_key_of_a_pipeline_file_is_named(tmp_path, cli, text, cause):
    (tmp_path / "p.toml").write_text(text)
    status, _, err = cli("pipeline", "--pipeline", tmp_path / "p.toml")
    assert status == 2
    assert cause in err
