"""The command line: samples and settings that are wrong, plans, and other targets."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import passwright
from quantize.networks import convnet, encoder, errors, feeds, mlp, quantized, recipes, tokens
from support import normal, operators

pytestmark = pytest.mark.slow

pytest.importorskip("passwright_quantize")

IMAGE = 1, 8, 16, 16


def folder_of(samples, path):
    path.mkdir()
    for index, feed in enumerate(samples):
        np.savez(path / f"{index:02}.npz", **feed)
    return path


@pytest.fixture
def optimize(tmp_path, cli):
    """Runs the command on an MLP, and expects a refusal that writes nothing."""

    def refused(*flags, target="int8"):
        onnx.save(mlp(), tmp_path / "a.onnx")
        status, _, message = cli(
            "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--target", target, *flags
        )
        assert status == 2 and not (tmp_path / "b.onnx").exists()
        return " ".join(message.split())

    return refused


def test_samples_are_required(optimize, tmp_path):
    assert "there are none; give --samples DIR, with an .npz file of x for each" in optimize()
    few = folder_of(feeds(8, 64, count=3), tmp_path / "few")
    assert "at least 4 samples of real inputs, better 16, and there are only 3" in optimize("--samples", few)  # fmt: skip


@pytest.mark.parametrize(
    ("feed", "problem"),
    [
        ({"z": normal(8, 64)}, "is missing; the sample has z"),
        ({"x": normal(8, 65)}, "has the shape [8, 65], but the model takes [N,64]"),
        ({"x": normal(64)}, "has the shape [64]"),
        ({"x": np.full((8, 64), "a")}, "is <U1, but the model takes float32"),
        ({"x": normal(8, 64) * np.nan}, "holds NaN"),
    ],
)
def test_a_wrong_sample_is_named_with_its_input(optimize, tmp_path, feed, problem):
    samples = folder_of([*feeds(8, 64), feed], tmp_path / "samples")
    assert f"09.npz: input 'x' {problem}" in optimize("--samples", samples)


def test_a_sample_on_which_the_model_fails_is_named(tmp_path):
    samples = folder_of([*tokens(), {"ids": np.array([[500]])}], tmp_path / "samples")
    with pytest.raises(passwright.UsageError, match=r"09\.npz: the model does not run on it"):
        quantized(encoder(), samples, tmp_path)


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("int8", ["--max-error", "5"], "a share between 0 and 1, such as 0.05, not 5"),
        ("int8", ["--max-error", "0"], "a share between 0 and 1"),
        ("int8", ["--max-kl", "0.1"], "--max-kl needs the whole exported folder"),
        ("int8", ["--keep-float", "frist"], "no node, result or operator matches 'frist'"),
        ("int8", ["--plan", "nowhere.json"], "nowhere.json"),
        ("int8,int4", [], "targets int4 and int8 conflict"),
        ("int4", ["--qdq"], "only ONNX Runtime has; use int8"),
        ("int8", ["--opset", "12"], "needs opset 13 or later"),
    ],
)
def test_a_wrong_setting_is_refused(optimize, tmp_path, target, flags, message):
    samples = folder_of(feeds(8, 64), tmp_path / "samples")
    assert message in optimize("--samples", samples, *flags, target=target)


@pytest.mark.parametrize(
    ("model", "samples", "target", "settings"),
    [
        (encoder, tokens(), "int8", {"keep_float": ["query"]}),
        (encoder, tokens(), "int4", {"max_error": 0.1}),
        (convnet, feeds(*IMAGE), "int8", {}),
        (convnet, feeds(*IMAGE), "int8", {"qdq": True}),
        (convnet, feeds(*IMAGE), "int8", {"max_error": 1e-5}),
    ],
)
def test_a_plan_is_replayed_to_the_same_bytes(tmp_path, cli, model, samples, target, settings):
    plan, again = tmp_path / "plan.json", tmp_path / "again.onnx"
    result, _ = quantized(model(), samples, tmp_path, target, {"report": plan}, **settings)
    source = tmp_path / "float.onnx"
    assert cli("optimize", source, "-o", again, "--target", target, "--plan", plan)[0] == 0
    assert again.read_bytes() == result.read_bytes()


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("encoder-int8", 3118207827),
        ("encoder-int4", 1059127870),
        ("encoder-qdq", 2093062631),
        ("convnet-int8", 683284885),
    ],
)
def test_a_plan_of_version_1_gives_the_weights_that_its_release_wrote(tmp_path, name, checksum):
    source, samples = (convnet(), feeds(*IMAGE)) if "conv" in name else (encoder(), tokens())
    plan, target = Path(__file__).with_name("plans_v1") / f"{name}.json", "int4" if "4" in name else "int8"  # fmt: skip
    result, report = quantized(source, [], tmp_path, target, plan=plan, max_error=None)
    weights = {each.raw_data for each in onnx.load(result).graph.initializer}
    assert zlib.crc32(b"".join(sorted(w for w in weights if len(w) >= 1024))) == checksum
    recorded = report.details["quantization"]["error"]
    assert errors(source, result, samples[2::3]) == [pytest.approx(recorded, rel=0.05)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: plan.update(version=3), "reads plans up to version 2, not 3"),
        (lambda plan: plan.update(bits=4), "the plan is for the target int4"),
        (lambda plan: plan.pop("layers"), "not a report of a quantization"),
        (lambda plan: plan["layers"][0].update(_checksum=1), "has other weights"),
        (
            lambda plan: plan["layers"][0].update(name="other", _checksum=1),
            "'other' is not in this one",
        ),
        (lambda plan: plan["layers"][0].update(recipe="int3"), "does not fit"),
        (lambda plan: plan["layers"][0]["_numbers"].update(mean="AAAAAAAAAAA="), "does not fit"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(optimize, tmp_path, damage, message):
    plan = quantized(mlp(), feeds(8, 64), tmp_path)[1].details["quantization"]
    damage(plan)
    (tmp_path / "plan.json").write_text(json.dumps({"quantization": plan}))
    assert message in optimize("--plan", tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-error", "0.01"], "the plan is for --max-error 0.05, not 0.01"),
        (["--keep-float", "first"], "the plan was made without --keep-float first"),
        (["--qdq"], "not standard Q/DQ"),
    ],
)
def test_a_replay_ignores_no_setting(optimize, tmp_path, flags, message):
    quantized(mlp(), feeds(8, 64), tmp_path, options={"report": tmp_path / "plan.json"})
    assert message in optimize("--plan", tmp_path / "plan.json", *flags)


def test_a_plan_finds_a_renamed_layer_by_its_weights(tmp_path):
    path = tmp_path / "plan.json"
    first = quantized(mlp(), feeds(8, 64), tmp_path, options={"report": path})[0].read_bytes()
    report = json.loads(path.read_text())
    report["quantization"]["layers"][0]["name"] = "other"
    path.write_text(json.dumps(report))
    assert quantized(mlp(), [], tmp_path, plan=path)[0].read_bytes() == first


def test_a_plan_with_error_feedback_needs_no_samples(tmp_path):
    path, mixing = tmp_path / "plan.json", normal(8, 64)
    samples = [{"x": feed["x"] @ mixing / 3} for feed in feeds(64, 8)]
    result, report = quantized(mlp(), samples, tmp_path, "int4", {"report": path})
    first = result.read_bytes()
    assert "feedback" in str(recipes(report))
    assert quantized(mlp(), [], tmp_path, "int4", plan=path)[0].read_bytes() == first
    without = quantized(mlp(), samples, tmp_path, "int4", feedback=False)[1]
    assert "feedback" not in str(recipes(without))


def test_python_replays_a_plan_by_its_path(tmp_path):
    plan = str(tmp_path / "plan.json")
    first = quantized(mlp(), feeds(8, 64), tmp_path, options={"report": plan})[0].read_bytes()
    assert quantized(mlp(), [], tmp_path, plan=plan)[0].read_bytes() == first


def test_verifying_a_replay_on_generated_inputs_asks_for_samples(tmp_path):
    plan, quiet = tmp_path / "plan.json", [{"x": feed["x"] / 100} for feed in feeds(8, 64)]
    quantized(mlp(), quiet, tmp_path, options={"report": plan}, qdq=True)
    with pytest.raises(passwright.VerificationError, match="so give --samples"):
        quantized(mlp(), [], tmp_path, options={"verify": True}, plan=plan)


def test_copies_of_a_sample_count_once(tmp_path):
    with pytest.raises(passwright.UsageError, match="only 2 of the 8 differ"):
        quantized(mlp(), feeds(8, 64, count=2) * 4, tmp_path)
    _, report = quantized(mlp(), feeds(8, 64, count=5) * 2, tmp_path)
    assert "on 5 held-out samples" in str(report.notes)


def test_the_web_page_shows_the_plan(tmp_path):
    _, report = quantized(encoder(), tokens(), tmp_path, options={"report": tmp_path / "r.html"})
    page = (tmp_path / "r.html").read_text()
    assert "<h2>Quantization</h2>" in page and "top1" in page
    assert all(f">{recipe}<" in page for recipe in recipes(report).values())
    assert "sensitivity" in page and "checksum" not in page and "numbers</th>" not in page


def test_long_steps_show_progress(tmp_path):
    messages = []

    class Listener(passwright.Instrument):
        def on_progress(self, name, message):
            messages.append(message)

    quantized(mlp(), feeds(8, 64), tmp_path, options={"instruments": [Listener()]})
    assert {"measuring sensitivity: 2 of 2", "rounding weights: 2 of 2"} <= {*messages}


def test_qdq_has_only_standard_operators(tmp_path):
    result, _ = quantized(encoder(), tokens(), tmp_path, qdq=True)
    written = onnx.load(result)
    onnx.checker.check_model(written, full_check=True)
    assert [each.domain for each in written.opset_import] == [""]
    assert operators(written).count("QuantizeLinear") >= 4
    assert errors(encoder(), result, tokens(start=50))[0] < 0.05


def test_a_device_takes_the_quantized_convolutions(tmp_path):
    pytest.importorskip("passwright_npu_example")
    target = ["int8", "npu-nhwc"]
    result, report = quantized(convnet(), feeds(*IMAGE), tmp_path, target, {"verify": True})
    assert report.verification["verdict"] == "equal"
    assert report.details["placement"]["cpu_nodes"] == []
    nodes = [node for function in onnx.load(result).functions for node in function.node]
    kernels = [node for node in nodes if node.op_type == "ConvBiasAct"]
    assert [any(a.name == "quantized" for a in node.attribute) for node in kernels] == [True] * 3
    assert [node.op_type for node in nodes].count("Transpose") <= 2  # into the region, and out


@pytest.mark.parametrize(("model", "samples"), [(convnet, feeds(*IMAGE)), (encoder, tokens())])
def test_openvino_runs_the_result(tmp_path, model, samples):
    pytest.importorskip("passwright_openvino")
    result, report = quantized(model(), samples, tmp_path, ["int8", "openvino"], {"verify": True})
    assert report.verification["verdict"] == "equal"
    assert "in openvino" in report.verification["reason"]
    assert "QuantizeLinear" in operators(onnx.load(result))


def test_a_plain_run_imports_only_the_packs_declarations():
    script = """
import sys, passwright
passwright.build_pipeline()
print(*sorted(name for name in sys.modules if name.startswith("passwright_quantize.")))
"""
    found = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    assert found.stdout.split() == ["passwright_quantize.operators", "passwright_quantize.passes"]
