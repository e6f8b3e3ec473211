"""The folder's original models, the texts that they generate, and their logits on those."""

from __future__ import annotations

import functools
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from passwright import Feed, Folder, UsageError
from passwright_generative import prompts
from passwright_generative.configuration import Configuration
from passwright_generative.conventions import Loop
from passwright_generative.loop import LoadedLoop, Text, log_softmax
from passwright_generative.stepping import Array, Loaded, takes

_TEXTS, _LENGTH = 24, 128  # of a decoder
_SCORED_FROM = 4  # tokens; the user's prompts are text to score too
_LONGEST_ANSWER = 64  # of an encoder-decoder


class Originals:
    """Everything is computed when it is first asked for."""

    def __init__(self, folder: Folder, config: Configuration, loops: Sequence[Loop]) -> None:
        self.folder, self.config, self._main = folder, config, loops[0]
        self._loaded: dict[str, Loaded] = {}
        self._encoded: dict[tuple[str | None, int], Feed] = {}
        self._logit_files: dict[tuple[Loop, int], Path] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        has_inputs = bool(folder.prompts or folder.samples)
        self.can_calibrate = has_inputs or self._main.encoder is None
        if has_inputs:
            _ = self.starts  # a mistake in them shows before any work

    def loaded(self, name: str) -> Loaded:
        if name not in self._loaded:
            model = self.folder.models[name]
            self._loaded[name] = Loaded(model, self.folder.load(model, reference=True))
        return self._loaded[name]

    def loop(self, loop: Loop) -> LoadedLoop:
        return LoadedLoop(loop, self.loaded, self.config)

    def unload(self, name: str) -> None:
        if name in self._loaded:
            self._loaded.pop(name).session.close()

    def close(self) -> None:
        for name in list(self._loaded):
            self.unload(name)
        if self._scratch is not None:
            self._scratch.cleanup()

    @functools.cached_property
    def starts(self) -> list[Text]:
        """The prompts: the user's, or else made-up ones."""
        first = self.folder.models[self._main.first]
        if self._main.encoder is None:
            found = prompts.decoder_prompts(self.folder, self.config, first)
            return [Text(np.array(tokens), len(tokens)) for tokens in found]
        encoder = self.folder.models[self._main.encoder]
        feeds = prompts.encoder_inputs(self.folder, self.config, encoder)
        feeds = feeds or prompts.made_up_encoder_inputs(self.config, encoder, first)
        return [Text(np.array([self.config.forced_tokens[0]]), 1, feed) for feed in feeds]

    @functools.cached_property
    def texts(self) -> list[Text]:
        if not self.can_calibrate:
            raise UsageError(
                "an encoder-decoder is calibrated on real inputs: give --prompts FILE with one "
                "prompt to a line, or --samples DIR with .npz files of the encoder's inputs"
            )
        if self._main.encoder is None:
            count = max(_TEXTS, len(self.starts))
            starts = list(itertools.islice(itertools.cycle(self.starts), count))
            if takes(self.folder.models[self._main.first], 0, count):
                return self._sampled(starts, seed=0)
            return [self._sampled([start], seed)[0] for seed, start in enumerate(starts)]
        texts = []
        for number, start in enumerate(self.starts, 1):
            self.folder.progress(f"generating text {number} of {len(self.starts)}")
            texts.append(self.loop(self._main).greedy(start, _LONGEST_ANSWER)[0])
        return texts

    def encoded(self, loop: Loop, text: int) -> Feed:
        if (loop.encoder, text) not in self._encoded:
            feed = self.texts[text].encoder_feed
            self._encoded[loop.encoder, text] = self.loop(loop).encode(feed)[0]
        return self._encoded[loop.encoder, text]

    def logits(self, loop: Loop, text: int) -> Array:
        """Those of all texts are computed at once, and wait in files: each may take 100 MB."""
        if (loop, text) not in self._logit_files:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="passwright-")
            for index, each in enumerate(self.texts):
                self.folder.progress(f"scoring text {index + 1} of {len(self.texts)}")
                logits = self.loop(loop).logits(each, self.encoded(loop, index), stepwise=False)
                path = Path(self._scratch.name, f"{len(self._logit_files)}.npy")
                np.save(path, logits)
                self._logit_files[loop, index] = path
        found: Array = np.load(self._logit_files[loop, text])
        return found

    def _sampled(self, starts: Sequence[Text], seed: int) -> list[Text]:
        """Continue the prompts in one batch. Greedy text would soon repeat itself.

        No row needs padding, since a longer prompt goes on giving its own tokens.
        """
        length = min(_LENGTH, self.config.context_length or _LENGTH)
        rows, random = [start.tokens.tolist() for start in starts], np.random.default_rng(seed)
        shortest = min(map(len, rows))
        run = self.loop(self._main).start({}, length)
        for position in range(shortest, length):
            self.folder.progress(f"generating texts, token {position + 1} of {length}")
            new = slice(position - 1 if position > shortest else 0, position)
            scores = log_softmax(run.feed(np.array([row[new] for row in rows]))[:, -1])
            scores[:, [end for end in self.config.end_tokens if end < scores.shape[1]]] = -np.inf
            for row, cumulative in zip(rows, np.exp(scores).cumsum(1, dtype=np.float64)):
                if len(row) == position:
                    row.append(int(cumulative.searchsorted(random.random() * cumulative[-1])))
        return [Text(np.array(row), min(_SCORED_FROM, len(row) - 1)) for row in rows]
