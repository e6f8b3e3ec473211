"""Where texts start: the user's prompts or samples, or else a few openings of our own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from passwright import Feed, Folder, UsageError
from passwright_generative.configuration import Configuration
from passwright_generative.conventions import MASK, TOKENS, inputs_of

MOST_PROMPTS = 32
LONGEST_PROMPT = 512  # tokens
_RANDOM_LENGTH = 6
_Item = TypeVar("_Item")

# They lead into many kinds of text, so that a calibration does not suit just one.
_OPENINGS = [
    "The history of the city begins with",
    "To install the program, first",
    "She opened the door and saw",
    "In mathematics, a function is",
    "Question: Why is the sky blue?\nAnswer:",
    "def read_table(path):",
    "The government announced on Tuesday that",
    "Dear Sir or Madam, I am writing",
    "A variable in a programming language refers to",
    "For this recipe you will need",
    "The patient was admitted with",
    "Under the terms of this agreement,",
    "Once upon a time there was",
    "The results of the experiment show that",
    "Here are three tips for",
    "When an error occurs, the system",
    "In the second half of the match,",
    "Shares of the company fell after",
    "Philosophers have long asked whether",
    "If 3x + 5 = 20, then",
    '"I do not believe you," he said.',
    "The river rises in the mountains and",
    "The main difference between the two methods is",
    "My favourite thing about this album is",
]


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """Some of `items`, evenly from first to last."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def decoder_prompts(folder: Folder, config: Configuration, decoder: ir.Model) -> list[list[int]]:
    limit = min(LONGEST_PROMPT, (config.context_length or 2 * LONGEST_PROMPT) // 2)
    given = [_tokens(config, text, limit) for text in spread(folder.prompts, MOST_PROMPTS)]
    for row in _rows(folder, [TOKENS]):
        mask = row.get(MASK, np.ones_like(row[TOKENS]))
        is_fitting = np.shape(mask) == row[TOKENS].shape
        given.append((row[TOKENS][mask != 0] if is_fitting else row[TOKENS][0])[:limit].tolist())
    return spread(list(filter(None, given)), MOST_PROMPTS) or _made_up(config, decoder, limit)


def encoder_inputs(folder: Folder, config: Configuration, encoder: ir.Model) -> list[Feed]:
    """One feed with a batch of 1 for each of the user's prompts and samples."""
    inputs = inputs_of(encoder)
    if folder.prompts and TOKENS not in inputs:
        raise UsageError(f"the encoder takes {', '.join(inputs)}, not text; give --samples DIR")
    limit = min(LONGEST_PROMPT, config.context_length or LONGEST_PROMPT)
    prompts = spread(folder.prompts, MOST_PROMPTS)
    feeds: list[Feed] = [{TOKENS: np.array([_tokens(config, text, limit)])} for text in prompts]
    feeds += _rows(folder, [name for name in inputs if name != MASK])
    return [_with_mask(feed, encoder) for feed in spread(feeds, MOST_PROMPTS)]


def made_up_encoder_inputs(
    config: Configuration, encoder: ir.Model, decoder: ir.Model
) -> list[Feed]:
    """They do for comparing and timing, but not for calibrating."""
    inputs = inputs_of(encoder)
    if TOKENS in inputs:
        prompts = _made_up(config, decoder, LONGEST_PROMPT)
        return [_with_mask({TOKENS: np.array([each])}, encoder) for each in prompts]
    feed, random = {}, np.random.default_rng(0)
    for name, value in inputs.items():
        sizes = [1, *(size for size in (value.shape or ())[1:] if isinstance(size, int))]
        if len(sizes) != len(value.shape or ()):
            raise UsageError(f"cannot make up the encoder's input {name!r}; give --samples DIR")
        feed[name] = np.ones(sizes, np.int64) if name == MASK else random.standard_normal(sizes)
    return [feed]


def _made_up(config: Configuration, decoder: ir.Model, limit: int) -> list[list[int]]:
    if config.has_tokenizer:
        return [_tokens(config, text, limit) for text in _OPENINGS]
    words = config.vocabulary_size(decoder) or 2
    tokens = np.random.default_rng(0).integers(words, size=(len(_OPENINGS), _RANDOM_LENGTH))
    return list(tokens.tolist())


def _tokens(config: Configuration, text: str, limit: int) -> list[int]:
    if not (tokens := config.tokens(text, limit)):
        raise UsageError(f"the tokenizer gives no tokens for the prompt {text[:40]!r}")
    return tokens


def _rows(folder: Folder, required: Sequence[str]) -> Iterator[Feed]:
    """The samples, with each batch taken apart."""
    for index in spread(range(len(folder.samples)), MOST_PROMPTS):
        sample, label = folder.samples[index], folder.samples.label(index)
        for name in required:
            if name not in sample:
                raise UsageError(f"{label}: input {name!r} is missing; it has {', '.join(sample)}")
            if np.ndim(sample[name]) < 2:
                raise UsageError(f"{label}: input {name!r} has no axis for the batch")
        arrays = {name: np.asarray(sample[name]) for name in (*required, MASK) if name in sample}
        for row in range(len(arrays[required[0]])):
            yield {name: array[row : row + 1] for name, array in arrays.items()}


def _with_mask(feed: Feed, encoder: ir.Model) -> Feed:
    if MASK in feed or MASK not in inputs_of(encoder):
        return feed
    return {**feed, MASK: np.ones(np.shape(next(iter(feed.values())))[:2], np.int64)}
