"""The budget of a folder that generates text."""

import pytest

from generative.tiny import write_decoder

pytest.importorskip("passwright_quantize")


@pytest.fixture
def source(tmp_path):
    return write_decoder(tmp_path / "in")


@pytest.mark.slow
def test_a_smaller_kl_budget_takes_more_bits_and_is_replayed(source, tmp_path, cli):
    sizes = []
    for budget in (1.0, 0.002):
        flags = ["--target", "int4", "--max-kl", budget, "--report", tmp_path / "plan.json"]
        status, summary, _ = cli("optimize", source, "-o", tmp_path / "out", *flags, "--verify")
        assert status == 0 and f"a mean KL divergence of {budget:g}" in summary
        sizes.append((tmp_path / "out/model.onnx").stat().st_size)
    assert sizes[0] < 0.9 * sizes[1] < 0.8 * (source / "model.onnx").stat().st_size
    flags = ["--target", "int4", "--plan", tmp_path / "plan.json"]
    assert cli("optimize", source, "-o", tmp_path / "again", *flags)[0] == 0
    assert len({(tmp_path / name / "model.onnx").read_bytes() for name in ("out", "again")}) == 1
    _, _, message = cli("optimize", source / "model.onnx", "-o", tmp_path / "one.onnx", *flags)
    assert "no plan for a single model" in " ".join(message.split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-error", "0.1"], "the budget of a folder that generates text is --max-kl"),
        (["--max-kl", "0"], "--max-kl is a number above 0"),
        (["--max-kl", "nan"], "--max-kl is a number above 0"),
    ],
)
def test_a_wrong_budget_is_refused(source, tmp_path, cli, flags, message):
    status, _, error = cli("optimize", source, "-o", tmp_path / "out", "--target", "int8", *flags)
    assert status == 2 and message in " ".join(error.split())
    assert not (tmp_path / "out").exists()
