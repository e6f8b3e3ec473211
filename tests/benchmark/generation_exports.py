"""Export the models that generate, as their users do: generation_exports.py FOLDER

It runs in the environment of optimum.txt and in that of requirements.txt. Each builds what it can,
and skips what is there.
"""

import shutil
import subprocess
import sys
import tempfile
import wave
from importlib.util import find_spec
from pathlib import Path

import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*arguments):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True)


def with_optimum(model, task, out):
    run("optimum.commands.optimum_cli", "export", "onnx", "-m", model, "--task", task, out)


def with_genai(precision, out):
    options = "-e", "cpu", "-p", precision, "--extra_options", "hf_token=false"
    run("onnxruntime_genai.models.builder", "-m", SMOLLM2, "-o", out, "-c", out / "cache", *options)
    shutil.rmtree(out / "cache", ignore_errors=True)


def speech(out):
    """Whisper's inputs, from the recordings in Debian's pocketsphinx-testdata."""
    from transformers import WhisperFeatureExtractor

    with tempfile.TemporaryDirectory() as folder:
        unpack = "apt-get download -qq pocketsphinx-testdata && dpkg -x *.deb ."
        subprocess.run(unpack, shell=True, cwd=folder, check=True)
        for part, name in {"calibration": "cards", "test": "librivox"}.items():
            (out / part).mkdir(exist_ok=True)
            for number, path in enumerate(sorted(Path(folder).rglob(f"{name}/*.wav"))):
                with wave.open(str(path)) as file:
                    sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
                found = WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np")
                np.savez(out / part / f"{number}.npz", input_features=found.input_features)


WITH_OPTIMUM = {
    "smollm2": (with_optimum, SMOLLM2, "text-generation-with-past"),
    "whisper": (with_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "t5": (with_optimum, "google-t5/t5-small", "text2text-generation-with-past"),
    "speech": (speech,),
}
WITH_GENAI = {f"smollm2-genai-{each}": (with_genai, each) for each in ("fp32", "int4")}

if __name__ == "__main__":
    for name, (export, *given) in (WITH_OPTIMUM if find_spec("optimum") else WITH_GENAI).items():
        final, partial = Path(sys.argv[1], name), Path(sys.argv[1], f"{name}.partial")
        if not final.exists():
            partial.mkdir(parents=True, exist_ok=True)
            export(*given, partial)
            partial.rename(final)
