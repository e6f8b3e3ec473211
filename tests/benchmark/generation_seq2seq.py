"""Generate in optimum, and print a JSON row for each result: ORIGINAL SPEECH|- RESULT...

It runs in the environment of optimum.txt. SPEECH holds Whisper's inputs.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq
from transformers import AutoTokenizer

SENTENCES = [
    "The committee will meet again next week to discuss the new budget for schools and hospitals.",
    "She walked to the station, bought a ticket and waited for the last train to the coast.",
    "We believe that this proposal does not go far enough to protect small farmers.",
    "The weather was cold, so the children stayed inside and read books all afternoon.",
    "Prices have risen sharply since the beginning of the year, especially for energy.",
    "Please send me the documents before Friday so that I can sign them in time.",
    "The museum is closed on Mondays, but the garden remains open to visitors.",
    "Nobody knew why the old bridge had been built so far from the village.",
]


def main(original, speech, *results):
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    tokenizer = AutoTokenizer.from_pretrained(original)
    if speech == "-":
        kind = ORTModelForSeq2SeqLM
        prompts = [f"translate English to German: {text}" for text in SENTENCES]
        feeds = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
    else:
        kind, paths = ORTModelForSpeechSeq2Seq, sorted(Path(speech).glob("*.npz"))
        feeds = [{k: torch.from_numpy(v) for k, v in np.load(path).items()} for path in paths]
    folders = [original, *results]
    models = [kind.from_pretrained(f, session_options=options, use_merged=True) for f in folders]
    seconds, same = np.zeros(len(models)), np.zeros(len(models), int)
    for feed in feeds:
        texts = {}
        for side in [*range(len(models)), *reversed(range(len(models)))]:
            start = time.process_time()
            tokens = models[side].generate(**feed, max_new_tokens=40, num_beams=1, do_sample=False)
            seconds[side] += time.process_time() - start
            texts[side] = tokenizer.decode(tokens[0], skip_special_tokens=True)
        same += [text == texts[0] for text in texts.values()]
    rows = [
        {"same": int(n), "of": len(feeds), "time": s / seconds[0]} for n, s in zip(same, seconds)
    ]
    print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
