"""SmolLM2 with a key/value cache: exporting it, and decoding with it one token at a time."""

import time

import numpy as np

NAME = "smollm2-cache"
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HEADS, HEAD_SIZE = 30, 3, 64
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
PROMPT = 8  # tokens of each text that go in at once


def feed(tokens, cache=None):
    cache = cache or [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)] * len(CACHE)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, cache[0].shape[2] + len(tokens)), np.int64),
        **{f"past.{name}": array for name, array in zip(CACHE, cache)},
    }


def export(path):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, past):
            cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
            logits = self.model(input_ids, attention_mask, past_key_values=cache).logits
            return logits, *(part for each in cache.layers for part in (each.keys, each.values))

    past = [torch.zeros(2, HEADS, 5, HEAD_SIZE) for _ in CACHE]
    torch.onnx.export(
        Step().eval(),
        (torch.ones(2, 4, dtype=torch.int64), torch.ones(2, 9, dtype=torch.int64), past),
        str(path),
        input_names=list(feed([0])),
        output_names=["logits", *(f"present.{name}" for name in CACHE)],
        dynamic_shapes=(
            {0: "batch", 1: "sequence"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * len(CACHE),
        ),
        opset_version=18,
        optimize=False,
        verbose=False,
    )


def decode(model, texts):
    """The best next token at each place of the texts, and the median seconds of a step.

    The model reads the given text and not its own choices, but it keeps its own cache.
    """
    chosen, seconds = [], []
    for text in texts:
        cache = model.run(None, feed(text[:PROMPT]))[1:]
        for token in text[PROMPT:]:
            inputs, start = feed([token], cache), time.thread_time()
            logits, *cache = model.run(None, inputs)
            seconds.append(time.thread_time() - start)
            chosen.append(logits[0, -1].argmax())
    return np.array(chosen), float(np.median(seconds))
