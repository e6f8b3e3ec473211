"""One way to generate with a folder's models, loaded and ready to run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from passwright import Feed
from passwright_generative.configuration import Configuration
from passwright_generative.conventions import Loop
from passwright_generative.stepping import Array, Loaded, Run, encode


@dataclasses.dataclass(frozen=True)
class Text:
    """A sequence of tokens, of which the first `prompt` go in at once."""

    tokens: Array
    prompt: int
    encoder_feed: Feed | None = None


@dataclasses.dataclass(frozen=True)
class LoadedLoop:
    """`loaded` gives each of the loop's files, and is asked only for those that must run."""

    loop: Loop
    loaded: Callable[[str], Loaded]
    config: Configuration

    def encode(self, feed: Feed | None) -> tuple[Feed, float]:
        if self.loop.encoder is None or feed is None:
            return {}, 0.0
        return encode(self.loaded(self.loop.encoder), feed)

    def start(self, encoded: Feed, room: int, *, records: bool = False) -> Run:
        first, later = self.loaded(self.loop.first), self.loaded(self.loop.later)
        head_size = self.config.get("head_size")
        return Run(first, later, encoded, room=room, head_size=head_size, records=records)

    def greedy(
        self, start: Text, count: int, *, stops: bool = True
    ) -> tuple[Text, Sequence[float]]:
        """The text with up to `count` more tokens, and the seconds that each took."""
        encoded, seconds = self.encode(start.encoder_feed)
        forced: Mapping[int, int] = self.config.forced_tokens if self.loop.encoder else {}
        tokens = start.tokens.tolist()
        count = min(count, (self.config.context_length or len(tokens) + count) - len(tokens))
        run = self.start(encoded, len(tokens) + count)
        for step in range(count):
            logits = run.feed(np.array([tokens[-1:] if step else tokens]))
            tokens.append(forced.get(len(tokens), int(logits[0, -1].argmax())))
            if stops and step and tokens[-1] in self.config.end_tokens:
                break
        times = [seconds + sum(run.seconds[:1]), *run.seconds[1:]]
        return dataclasses.replace(start, tokens=np.array(tokens)), times

    def logits(self, text: Text, encoded: Feed, *, stepwise: bool) -> Array:
        """The logits for each token of the text that follows its prompt."""
        tokens = text.tokens[None, :-1]
        if not stepwise:
            whole: Array = self.start(encoded, tokens.shape[1]).feed(tokens)[0]
            if len(whole) == tokens.shape[1]:  # a model may give its last position only
                return whole[text.prompt - 1 :]
        run = self.start(encoded, tokens.shape[1])
        parts = np.split(tokens, range(text.prompt, tokens.shape[1]), axis=1)
        return np.array([run.feed(part)[0, -1] for part in parts])


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float32) - logits.max(-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def kl_divergence(expected: Array, actual: Array) -> Array:
    """For each row of logits. It is infinite where `actual` is not a distribution."""
    with np.errstate(invalid="ignore"):
        p, q = log_softmax(expected), log_softmax(actual)
        terms = np.exp(p) * (p - q)
    terms[np.isneginf(p)] = 0
    result: Array = np.nan_to_num(terms.sum(-1, dtype=np.float64), nan=np.inf, posinf=np.inf)
    return np.maximum(result, 0)
