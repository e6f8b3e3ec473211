"""Prompts, and the loop that passes, `--verify` and `bench` run."""

import json

import numpy as np
import onnx
import pytest

import passwright
from generative.tiny import SPECIAL, greedy, write_decoder
from support import session

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    return write_decoder(tmp_path / "in")


def with_pass(run):
    class Own(passwright.Pass, name="test.own", stage="finish"):
        def run(self, model, context):
            return run(model, context)

    pipeline = passwright.build_pipeline(target="ort")
    return passwright.Pipeline([*pipeline, Own()])


def continued(source, prompt, count):
    tokens = [len(SPECIAL) + byte for byte in prompt.encode()]
    new = greedy(session(source / "model.onnx").run, tokens, count)[len(tokens) :]
    return bytes(each - len(SPECIAL) for each in new if each >= len(SPECIAL)).decode(
        errors="replace"
    )


@pytest.mark.parametrize(
    "data",
    [
        "Grüße aus Köln\nsecond".encode(),
        "\r\n  Grüße aus Köln \r\n\r\nsecond\r\n".encode("utf-8-sig"),
        "Grüße aus Köln\rsecond\r".encode(),
    ],
)
def test_bench_generates_from_the_first_prompt_however_the_file_was_saved(
    cli, source, tmp_path, data
):
    passwright.optimize_file(source, tmp_path / "out", target="ort")
    (tmp_path / "prompts.txt").write_bytes(data)
    flags = "--prompts", tmp_path / "prompts.txt", "--dim", "tokens=9", "--seconds", 0, "--json"
    found = json.loads(cli("bench", source, tmp_path / "out", *flags)[1])
    assert found["texts"] == [continued(source, "Grüße aus Köln", 9)] * 2
    assert found["context"] == len("Grüße aus Köln".encode())
    assert found["ratio"] == pytest.approx(np.divide(*found["tokens_per_second"]))


def test_bench_takes_the_length_of_the_context(cli, source):
    flags = "--dim", "context=40", "--dim", "tokens=4", "--seconds", 0
    assert "from a prompt of 40 tokens" in cli("bench", source, source, *flags)[1]
    assert "at most 64 tokens" in cli("bench", source, source, "--dim", "context=40")[2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é".encode("utf-16"), "not UTF-8 text"),
        ("ab".encode("utf-16-le"), "not UTF-8 text"),
        ("é!".encode("cp1252"), "not UTF-8 text"),
        (b" \n\n", "the file has no prompts"),
    ],
)
def test_a_file_of_prompts_that_cannot_be_read(cli, source, tmp_path, data, message):
    (prompts := tmp_path / "prompts.txt").write_bytes(data)
    status, _, error = cli("optimize", source, "-o", tmp_path / "out", "--prompts", prompts)
    assert (status, message in error) == (2, True), error


def test_prompts_need_a_folder_with_a_tokenizer(source, tmp_path):
    with pytest.raises(passwright.UsageError, match="give the model's folder"):
        passwright.optimize_file(source / "model.onnx", tmp_path / "out.onnx", prompts=["a"])
    (source / "tokenizer.json").unlink()
    with pytest.raises(passwright.UsageError, match="prompts need the model's tokenizer"):
        passwright.optimize_file(source, tmp_path / "out", prompts=["a"])
    assert (
        passwright.optimize_file(source, tmp_path / "out", verify=True).verification["verdict"]
        == "equal"
    )


def test_verify_tells_the_text_and_the_speed(source, tmp_path):
    report = passwright.optimize_file(
        source, tmp_path / "out", target="ort", verify=True, prompts=["Hi"]
    )
    assert report.verification["verdict"] == "equal"
    assert any(note.startswith("both generate 'Hi") for note in report.notes)
    assert any("tokens a second" in note for note in report.notes)
    assert passwright.verify(source, tmp_path / "out")


def kernel_of(model):
    return next(node for node in model.graph if node.op_type == "GroupQueryAttention")


def swap_presents(model, context):
    """Each single run is right but for the names, and the second step is not."""
    _, keys, values = kernel_of(model).outputs
    keys.name, values.name = values.name, keys.name
    return 1


def ignore_padding(model, context):
    kernel_of(model).replace_input_with(10, None)
    return 1


def length_from_buffer(model, context):
    """It is right on a cache that grows, and wrong in a buffer."""
    limit = next(node for node in model.graph if node.op_type == "Min")
    limit.replace_input_with(1, limit.inputs[0])
    return 1


@pytest.mark.parametrize("fault", [swap_presents, ignore_padding, length_from_buffer])
def test_verify_finds_what_only_the_loop_shows(source, tmp_path, fault):
    with pytest.raises(passwright.VerificationError, match=r"different: model\.onnx"):
        passwright.optimize_file(source, tmp_path / "out", pipeline=with_pass(fault), verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def sharpening(bound, measured):
    def run(model, context):
        [head] = [each for each in model.graph.initializers.values() if each.name == "head"]
        context.edit().replace(head, lambda op: op.Mul(head, 1.25))
        context.refresh()
        decoding = context.decoding
        with context.load() as loaded:
            for stepwise in True, False:
                measured.append(decoding.compare(loaded, [0], stepwise=stepwise).kl)
        measured.append(decoding.feeds(0))
        decoding.declare_kl(bound)
        return 1

    return with_pass(run)


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def test_a_pass_measures_the_divergence_on_text_that_the_model_has_made(source, tmp_path):
    measured = []
    pipeline = sharpening(1.0, measured)
    passwright.optimize_file(source, tmp_path / "out", pipeline=pipeline, verify=True)
    stepwise, whole, [feed] = measured
    assert feed["input_ids"].shape == (1, 64)
    logits = session(source / "model.onnx").run(["logits"], feed)[0][0, 3:-1].astype(np.float64)
    p, q = log_softmax(logits), log_softmax(1.25 * logits)
    for found in stepwise, whole:
        np.testing.assert_allclose(found, (np.exp(p) * (p - q)).sum(-1), rtol=1e-3)


def test_verify_holds_a_lossy_pass_to_its_bound(source, tmp_path):
    with pytest.raises(passwright.VerificationError, match="mean KL divergence is"):
        pipeline = sharpening(0.001, [])
        passwright.optimize_file(source, tmp_path / "out", pipeline=pipeline, verify=True)


def test_a_model_with_a_fixed_batch_generates_too(source, tmp_path):
    onnx.save(
        passwright.optimize(onnx.load(source / "model.onnx"), pin={"B": 1}), source / "model.onnx"
    )
    counts = []
    pipeline = with_pass(lambda model, context: counts.append(context.decoding.texts) or 0)
    report = passwright.optimize_file(source, tmp_path / "out", pipeline=pipeline, verify=True)
    assert (counts, report.verification["verdict"]) == ([24], "equal")
