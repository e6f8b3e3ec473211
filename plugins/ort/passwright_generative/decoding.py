"""The loop as the passes of one model see it: `context.decoding`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from passwright import Divergence, Feed, RuntimeFailure, Session, UsageError
from passwright_generative import prompts
from passwright_generative.conventions import USE_CACHE, Loop, inputs_of
from passwright_generative.loop import LoadedLoop, kl_divergence
from passwright_generative.originals import Originals
from passwright_generative.results import Results
from passwright_generative.stepping import Loaded, empty_cache, only_inputs, token_feed

_SAMPLED_TEXTS = 4
_STEPS_OF_MERGED, _STEPS_OF_LATER = 2, 16  # single steps among the feeds of a text
_TIMED_CONTEXT = 32


class ModelDecoding:
    """It implements `passwright.Decoding`."""

    def __init__(
        self,
        name: str,
        loop: Loop,
        share: float,
        originals: Originals,
        results: Results,
        declare_kl: Callable[[float], None],
    ) -> None:
        self.name, self.share, self.declare_kl = name, share, declare_kl
        self._loop, self._originals, self._results = loop, originals, results
        self._model = originals.folder.models[name]
        self._encoded: dict[tuple[int, bool], Feed] = {}  # by the encoder's result, or its original

    @property
    def texts(self) -> int:
        with _running_originals():
            return len(self._originals.texts)

    def feeds(self, text: int) -> Sequence[Feed]:
        with _running_originals():
            chosen = self._originals.texts[text]
            if self.name == self._loop.encoder:
                return [only_inputs(self._model, chosen.encoder_feed or {})]
            feeds = [self._whole(text)] if self.name == self._loop.first else []
            if not feeds or USE_CACHE in inputs_of(self._model):
                count = _STEPS_OF_MERGED if feeds else _STEPS_OF_LATER
                feeds += self._steps(
                    text, prompts.spread(range(len(chosen.tokens) - 1, 0, -1), count)
                )
            return feeds

    def samples(self) -> Sequence[Feed]:
        if not self._originals.can_calibrate:
            return []
        texts = prompts.spread(range(self.texts), _SAMPLED_TEXTS)
        return [feed for text in texts for feed in self.feeds(text)]

    def step(self) -> Feed:
        return self._typical_step

    @functools.cached_property
    def _typical_step(self) -> Feed:
        if self.name != self._loop.later or not self._originals.loaded(self.name).caches:
            return self.feeds(0)[0]
        with _running_originals():
            length = len(self._originals.texts[0].tokens)
            return self._steps(0, [min(_TIMED_CONTEXT, length - 1)])[0]

    def compare(
        self,
        session: Session,
        texts: Iterable[int],
        *,
        stepwise: bool = True,
        inputs: Feed | None = None,
        alone: bool = False,
    ) -> Divergence:
        candidate = Loaded(self._model, session, inputs or {})

        def loaded(name: str) -> Loaded:
            if name == self.name:
                return candidate
            is_done = name in self._results.models and not alone
            return (self._results if is_done else self._originals).loaded(name)

        loop = LoadedLoop(self._loop, loaded, self._originals.config)
        stepwise |= self.name == self._loop.later != self._loop.first
        kl, same_top = [], []
        for index in texts:
            with _running_originals():
                text, expected = (
                    self._originals.texts[index],
                    self._originals.logits(self._loop, index),
                )
            self._originals.unload(self.name)  # it has done its part, and may be large
            actual = loop.logits(text, self._encoding(loop, index, alone), stepwise=stepwise)
            kl.append(kl_divergence(expected, actual))
            same_top.append(expected.argmax(-1) == actual.argmax(-1))
        return Divergence(np.concatenate(kl), np.concatenate(same_top))

    def _encoding(self, loop: LoadedLoop, text: int, alone: bool) -> Feed:
        if (text, alone) not in self._encoded or self.name == self._loop.encoder:
            self._encoded[text, alone] = loop.encode(self._originals.texts[text].encoder_feed)[0]
        return self._encoded[text, alone]

    def _whole(self, text: int) -> Feed:
        tokens = self._originals.texts[text].tokens[None]
        cache = empty_cache(self._model, 1, self._originals.config.get("head_size"))
        feed = {**token_feed(tokens, np.ones_like(tokens)), **cache}
        return only_inputs(self._model, feed | dict(self._originals.encoded(self._loop, text)))

    def _steps(self, text: int, positions: Sequence[int]) -> list[Feed]:
        """The inputs with which the original takes the tokens at these positions."""
        tokens, encoded = (
            self._originals.texts[text].tokens,
            self._originals.encoded(self._loop, text),
        )
        run = self._originals.loop(self._loop).start(encoded, len(tokens), records=True)
        first, last = min(positions), max(positions)
        for part in np.split(tokens[None, : last + 1], range(first, last + 1), axis=1):
            run.feed(part)
        return [run.feeds[position - first + 1] for position in sorted(positions)]


@contextlib.contextmanager
def _running_originals() -> Iterator[None]:
    try:
        yield
    except RuntimeFailure as error:
        raise UsageError(f"the original cannot generate from these inputs: {error}") from None
