"""A folder is one job: its result is whole, and no file is lost."""

import json
import shutil

import onnx
import pytest

import passwright
from generative.tiny import contents, decoder, write_decoder
from support import operators, proto

PLAIN = "g (float[2] x) => (float[2] y) { a = Identity(x)  y = Relu(a) }"


@pytest.fixture
def source(tmp_path):
    return write_decoder(tmp_path / "in")


def test_the_result_has_the_same_files_and_a_configuration_for_genai(cli, tmp_path):
    source = write_decoder(tmp_path / "in", save_as_external_data=True, location="model.onnx_data")
    (source / "extra").mkdir()
    (source / "extra" / ".notes").write_text("kept")
    before, out = contents(source), tmp_path / "new" / "out"
    assert cli("optimize", source, "-o", f"{out}/", "--target", "ort")[0] == 0
    after = contents(out)
    assert after.keys() == before.keys() | {"genai_config.json"}
    assert {name for name in before if before[name] != after[name]} == {
        "model.onnx",
        "model.onnx_data",
    }
    assert "GroupQueryAttention" in operators(onnx.load(out / "model.onnx"))
    assert json.loads(after["genai_config.json"])["search"]["past_present_share_buffer"]
    assert contents(source) == before
    assert [path.name for path in out.parent.iterdir()] == ["out"]


def test_a_cache_that_is_copied_gets_no_shared_buffer(source, tmp_path):
    passwright.optimize_file(source, tmp_path / "out")
    config = json.loads((tmp_path / "out" / "genai_config.json").read_text())
    assert config["search"]["past_present_share_buffer"] is False


def test_links_are_copied_as_files_as_in_a_download_cache(source, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for path in source.iterdir():
        (tmp_path / "snapshot" / path.name).symlink_to(path)
    passwright.optimize_file(tmp_path / "snapshot", tmp_path / "out")
    shutil.rmtree(source)
    assert {"model.onnx", "tokenizer.json"} <= contents(tmp_path / "out").keys()


def test_a_second_run_replaces_the_first_result_even_inside_the_source(source):
    out = source / "fast"
    passwright.optimize_file(source, out, external_data=True, report=out / "report.json")
    passwright.optimize_file(source, out, target="ort", report=out / "report.json")
    assert "GroupQueryAttention" in operators(onnx.load(out / "model.onnx"))
    assert not {"model.onnx.data", "fast/model.onnx"} & contents(out).keys()
    report = json.loads((out / "report.json").read_text())
    assert report["after"] == report["models"]["model.onnx"]["after"]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in", "it holds the input"),
        (".", "it holds the input"),
        ("mine", "it holds other files (thesis.tex)"),
        ("mine/thesis.tex", "this is a file"),
        ("out.onnx", "this names a file"),
    ],
)
def test_an_output_that_would_lose_a_file_is_refused(cli, source, tmp_path, output, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.tex").write_text("years of work")
    before = contents(tmp_path)
    status, _, error = cli("optimize", source, "-o", tmp_path / output)
    assert (status, message in error) == (2, True), error
    assert contents(tmp_path) == before


class FailsOnSecond(passwright.Instrument):
    def __init__(self, error):
        self.error, self.runs = error, 0

    def before_run(self, model):
        self.runs += 1
        if self.runs == 2:
            raise self.error


def test_an_interrupted_run_leaves_the_earlier_result(source, tmp_path):
    onnx.save(proto(PLAIN), source / "other.onnx")
    passwright.optimize_file(source, tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        failing = [FailsOnSecond(KeyboardInterrupt())]
        passwright.optimize_file(source, tmp_path / "out", target="ort", instruments=failing)
    assert contents(tmp_path) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_a_folder_that_no_pack_knows_gets_its_models_optimized_one_by_one(cli, tmp_path):
    for name in "unet/model.onnx", "vae.onnx":
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(proto(PLAIN), tmp_path / "in" / name)
    (tmp_path / "in" / "config.json").write_text("not JSON")
    status, text, _ = cli("optimize", tmp_path / "in", "-o", tmp_path / "out", "--verify")
    assert status == 0
    assert "they are optimized one by one" in text
    assert "equal: unet/model.onnx: on" in text
    assert operators(onnx.load(tmp_path / "out" / "unet" / "model.onnx")) == ["Relu"]
    assert contents(tmp_path / "out").keys() == contents(tmp_path / "in").keys()


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda f: (f / "model.onnx").unlink(), [], "the folder has no .onnx files"),
        (lambda f: (f / "second.onnx").write_bytes(b""), [], "second.onnx: the file is empty"),
        (lambda f: (f / "config.json").write_text("{"), [], "config.json: cannot be read as JSON"),
        (lambda f: (f / "config.json").write_text('{"eos_token_id": "x"}'), [], "eos_token_id"),
        (lambda f: (f / "gone").symlink_to("nowhere"), [], "gone: it is a broken link"),
        (lambda f: (f / "again").symlink_to("."), [], "again: it is a link to a folder above"),
        (lambda f: None, ["--rename", "logits=y"], "rename does not apply"),
        (lambda f: None, ["--report", "report.html"], "the report of a folder is JSON"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, source, tmp_path, damage, flags, message):
    damage(source)
    status, _, error = cli("optimize", source, "-o", tmp_path / "out", *flags)
    assert (status, message in error) == (2, True), error
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_state_is_found_without_a_folder_and_after_the_fusion():
    seen = []

    class Look(passwright.Pass, name="test.look"):
        def run(self, model, context):
            seen.append(list(context.state))
            return 0

    for model in decoder(), passwright.optimize(decoder(), target="ort"):
        passwright.optimize(model, pipeline=passwright.Pipeline([Look()]))
    parts = ["key", "value"]
    assert seen == [[(f"past_key_values.0.{p}", f"present.0.{p}", 2) for p in parts]] * 2
