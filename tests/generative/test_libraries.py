"""Tiny random models, exported by optimum, and run again by it and by onnxruntime-genai."""

import functools

import numpy as np
import onnx
import pytest

import passwright
from generative.tiny import WORDS, contents, write_tokenizer
from support import normal, operators

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
LAYERS |= {"num_attention_heads": 4, "max_position_embeddings": 48, "initializer_range": 0.2}
DECODERS = {
    "llama": {**LAYERS, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "gemma": {**LAYERS, "num_key_value_heads": 1, "head_dim": 16},
    "phi": LAYERS,
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 48, "initializer_range": 0.2},
    "mistral": {
        **LAYERS,
        "num_key_value_heads": 2,
        "sliding_window": 5,
        "_attn_implementation": "eager",
    },
}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0, "initializer_factor": 2.0}
WHISPER = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24}
WHISPER |= {"decoder_start_token_id": 1, "begin_suppress_tokens": None, "init_std": 0.3}
for side in "encoder", "decoder":
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
PROMPTS = ["The first prompt", "Another", "A third one", "And the fourth", "Five", "Six too"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    import torch
    import transformers
    from optimum.exporters.onnx import onnx_export_from_model

    kinds = {
        "t5": (transformers.AutoModelForSeq2SeqLM, T5, "text2text-generation"),
        "whisper": (
            transformers.AutoModelForSpeechSeq2Seq,
            WHISPER,
            "automatic-speech-recognition",
        ),
    }

    @functools.cache
    def export(family):
        kind, sizes, task = kinds.get(family) or (
            transformers.AutoModelForCausalLM,
            DECODERS[family],
            "text-generation",
        )
        torch.manual_seed(0)
        torch.set_num_threads(1)
        model = kind.from_config(transformers.AutoConfig.for_model(family, **TOKENS, **sizes))
        folder = tmp_path_factory.mktemp(family)
        shapes = {"feature_size": 8, "nb_max_frames": 20}
        onnx_export_from_model(
            model.eval(), folder, task=f"{task}-with-past", do_validation=False, **shapes
        )
        write_tokenizer(folder)
        return folder

    return export


def in_optimum(kind, folder, feed, **loading):
    """The tokens, and the logits of each step."""
    import torch
    from optimum import onnxruntime as optimum

    model = getattr(optimum, f"ORTModelFor{kind}").from_pretrained(folder, **loading)
    tensors = {name: torch.from_numpy(array) for name, array in feed.items()}
    result = model.generate(
        **tensors, min_new_tokens=8, max_new_tokens=8, do_sample=False,
        return_dict_in_generate=True, output_logits=True,
    )  # fmt: skip
    return result.sequences.numpy(), torch.stack(result.logits).numpy()


def in_genai(folder, prompt, count):
    """The tokens, and the length of the buffer of the cache."""
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=40, min_length=40)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)
    for _ in range(count):
        generator.generate_next_token()
    return generator.get_sequence(0).tolist(), generator.get_output("present.0.key").shape[2]


def left_padded():
    tokens = np.array([[7, 30, 55, 90, 12, 200], [0, 0, 0, 41, 150, 9]])
    return {"input_ids": tokens, "attention_mask": (tokens > 0).astype(np.int64)}


@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_gives_the_same_tokens_in_optimum_and_in_genai(exported, family, tmp_path):
    source, out = exported(family), tmp_path / "out"
    report = passwright.optimize_file(source, out, target="ort", verify=True)
    assert report.verification["verdict"] == "equal"
    assert operators(onnx.load(out / "model.onnx")).count("GroupQueryAttention") == 2
    before, after = (in_optimum("CausalLM", each, left_padded()) for each in (source, out))
    np.testing.assert_array_equal(after[0], before[0])
    np.testing.assert_allclose(after[1], before[1], atol=1e-4)
    assert in_genai(out, before[0][0, :6], 8) == (before[0][0].tolist(), 40)


def mean_kl(before, after):
    """At the first step, after which the tokens may part."""
    p, q = (x[0] - np.log(np.exp(x[0]).sum(-1, keepdims=True)) for x in (before[1], after[1]))
    return (np.exp(p) * (p - q)).sum(-1).mean()


@pytest.mark.parametrize("target", ["int8", "int4"])
def test_a_decoder_is_quantized_with_no_samples(exported, cli, tmp_path, target):
    source, out = exported("llama"), tmp_path / "out"
    flags = (
        "--target",
        target,
        "--max-kl",
        0.3,
        "--verify",
        "--set",
        "quantize.settings.timed=false",
    )
    status, text, error = cli("optimize", source, "-o", f"{out}/", *flags)
    assert status == 0, text + error
    assert (out / "model.onnx").stat().st_size < 0.5 * (source / "model.onnx").stat().st_size
    before, after = (in_optimum("CausalLM", each, left_padded()) for each in (source, out))
    assert 0 < mean_kl(before, after) < 0.6
    assert in_genai(out, after[0][0, :6], 1) == (after[0][0, :7].tolist(), 40)


@pytest.mark.parametrize(
    ("family", "kind", "feed"),
    [
        ("t5", "Seq2SeqLM", left_padded()),
        ("whisper", "SpeechSeq2Seq", {"input_features": normal(2, 8, 20)}),
    ],
    ids=["t5", "whisper"],
)
def test_an_encoder_decoder_runs_merged_and_split(exported, tmp_path, family, kind, feed):
    source, out = exported(family), tmp_path / "out"
    report = passwright.optimize_file(source, out, target="ort", verify=True)
    assert report.verification["verdict"] == "equal"
    assert contents(out).keys() == contents(source).keys()
    for merged in True, False:
        before, after = (in_optimum(kind, each, feed, use_merged=merged) for each in (source, out))
        np.testing.assert_array_equal(after[0], before[0])
        np.testing.assert_allclose(after[1], before[1], atol=1e-3)


def test_an_encoder_decoder_is_quantized_from_prompts_alone(exported, tmp_path):
    source, out = exported("t5"), tmp_path / "out"
    settings = {"quantize.settings.timed": False, "quantize.settings.max_kl": 0.1}
    with pytest.raises(passwright.UsageError, match="give --prompts FILE"):
        passwright.optimize_file(source, out, target="int8", settings=settings)
    report = passwright.optimize_file(
        source, out, target="int8", settings=settings, prompts=PROMPTS, verify=True
    )
    assert report.verification["verdict"] == "equal"
    assert report.after.bytes < 0.7 * report.before.bytes
    feed = left_padded()
    assert 0 < mean_kl(*(in_optimum("Seq2SeqLM", each, feed) for each in (source, out))) < 0.5


def test_an_encoder_of_sound_takes_samples_and_no_prompts(exported, tmp_path):
    source, out = exported("whisper"), tmp_path / "out"
    with pytest.raises(passwright.UsageError, match="takes input_features, not text"):
        passwright.optimize_file(source, out, prompts=PROMPTS)
    with pytest.raises(passwright.UsageError, match="input 'input_features' is missing"):
        passwright.optimize_file(source, out, samples=[{"sound": normal(1, 8, 20)}])
    samples = [{"input_features": normal(2, 8, 20)}]
    report = passwright.optimize_file(
        source, out, samples=samples, verify=True, add="keep_last_position"
    )
    assert report.verification["verdict"] == "equal"
    assert (
        onnx.load(out / "encoder_model.onnx")
        .graph.output[0]
        .type.tensor_type.shape.dim[1]
        .dim_value
        == 10
    )
