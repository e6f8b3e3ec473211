"""Score SmolLM2's variants by their own decoding loop in ONNX Runtime, on one thread.

They take turns token by token, and times are CPU time. None of Passwright's code takes part.
"""

import json
import time
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

CONTEXTS, NEW_TOKENS, SCORED = (32, 1024), 48, 128
HEADS, HEAD_SIZE = 3, 64
PAST = "past_key_values"


def prose(folder, topic):
    """The tokens of English prose that every Python has."""
    text = " ".join(topics[topic].split())
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


class Decoder:
    """Its cache is one buffer if the folder tells onnxruntime-genai so."""

    def __init__(self, folder):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        self.inputs = [value.name for value in self.session.get_inputs()]
        path = folder / "genai_config.json"
        search = json.loads(path.read_text())["search"] if path.exists() else {}
        self.shares = search.get("past_present_share_buffer", False)

    def reset(self, room):
        shape = 1, HEADS, room if self.shares else 0, HEAD_SIZE
        self.seen = 0
        self.cache = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
            for name in self.inputs
            if name.startswith(PAST)
        }

    def step(self, tokens):
        """The logits of the next token, and the seconds that they took."""
        start, binding = time.thread_time(), self.session.io_binding()
        total = self.seen + len(tokens)
        feed = {"input_ids": tokens, "attention_mask": [1] * total}
        feed["position_ids"] = range(self.seen, total)
        for name in feed.keys() & self.inputs:
            binding.bind_cpu_input(name, np.array([feed[name]], np.int64))
        binding.bind_output("logits")
        for name, value in self.cache.items():
            binding.bind_ortvalue_input(name, value)
            if self.shares:
                binding.bind_ortvalue_output(name.replace(PAST, "present"), value)
            else:
                binding.bind_output(name.replace(PAST, "present"))
        self.session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        self.seen, self.cache = (
            total,
            self.cache if self.shares else dict(zip(self.cache, presents)),
        )
        return logits.numpy()[0, -1].copy(), time.thread_time() - start


def read(decoders, tokens, context, count):
    """`logits[decoder, step]` and `seconds[decoder, step]`, for these tokens after the context."""
    for decoder in decoders:
        decoder.reset(context + count)
    parts = [tokens[:context], *([token] for token in tokens[context : context + count - 1])]
    steps = [[decoder.step(part) for decoder in decoders] for part in parts]
    return (np.array([[each[i] for each in step] for step in steps]).swapaxes(0, 1) for i in (0, 1))


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def score(folders):
    """A row for each folder. The first is the original."""
    tokens, decoders = prose(folders[0], "execmodel"), list(map(Decoder, folders))
    rows = [{} for _ in folders]
    for context in CONTEXTS:
        _, seconds = read(decoders, tokens, context, NEW_TOKENS)
        for row, times in zip(rows, seconds):
            row[f"speed{context}"] = 1 / float(np.median(times[1:]))
    logits, _ = read(decoders, tokens, CONTEXTS[0], SCORED)
    first = log_softmax(logits[0])
    for row, log in zip(rows, map(log_softmax, logits)):
        row["kl"] = max(0.0, float((np.exp(first) * (first - log)).sum(-1).mean()))
        row["top1"] = float((log.argmax(-1) == first.argmax(-1)).mean())
    return rows
