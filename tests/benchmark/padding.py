"""Time text encoders with `skip_padding`, on batches with much padding and with none."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from judge import difference, session
from score import inference_time
from tables import table

from tools import command, run

FLAGS = ["--target", "ort", "--add", "skip_padding"]
BATCHES = {  # the length of each text, and the length that all are padded to
    "4 texts in 256 tokens, 29% real": ([20, 140, 45, 90], 256),
    "2 texts of 128, no padding": ([128] * 2, 128),
    "16 texts of 12, no padding": ([12] * 16, 12),
}


def feed_of(model, lengths, width):
    mask = np.int64(np.arange(width) < np.array(lengths)[:, None])
    tokens = mask * np.random.default_rng(0).integers(1000, 20000, mask.shape)
    given = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    return {value.name: given[value.name] for value in model.get_inputs()}


def times(source, result):
    error, *_ = run(command("passwright", source, result) + FLAGS)
    assert not error, error
    pair = session(source), session(result, optimize=True)
    for name, batch in BATCHES.items():
        feed = feed_of(pair[0], *batch)
        real_tokens = [model.run(None, feed)[0][feed["attention_mask"] == 1] for model in pair]
        assert not (why := difference(*real_tokens, 1e-4)), why
        yield name, inference_time(source, result, feed)


def sections(lines):
    rows = [
        [r["padding"], *(f"{r[name]:.2f}" for name in BATCHES)] for r in lines if "padding" in r
    ]
    return {"padding": table(["model", *BATCHES], rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", default="minilm,bert-script")
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    args = parser.parse_args()
    for name in args.models.split(","):
        with tempfile.TemporaryDirectory() as folder:
            found = dict(times(args.corpus / name / "model.onnx", Path(folder) / "model.onnx"))
        print(json.dumps({"padding": name} | found), file=args.jsonl, flush=True)


if __name__ == "__main__":
    main()
