"""A folder that optimum or onnxruntime-genai has exported."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright import Folder, Generated, State, UsageError, Verification
from passwright_generative import conventions
from passwright_generative.configuration import GENAI_CONFIG, Configuration
from passwright_generative.conventions import TOKENS, Loop
from passwright_generative.decoding import ModelDecoding
from passwright_generative.genai import genai_config
from passwright_generative.loop import LoadedLoop, Text
from passwright_generative.originals import Originals
from passwright_generative.results import Results
from passwright_generative.verifying import LoopVerifier


def read_export(folder: Folder) -> Export | None:
    if not conventions.loops_in(folder.models, is_causal=True):
        return None  # and so its configuration need not be one that we can read
    config = Configuration(folder.path)
    loops = conventions.loops_in(folder.models, is_causal=config.is_causal)
    # The loops share their texts, so they must all have an encoder or all have none.
    loops = [loop for loop in loops if bool(loop.encoder) == bool(loops[0].encoder)]
    return Export(folder, config, loops) if loops else None


class Export:
    """It implements `passwright.Generation`."""

    new_files = (GENAI_CONFIG,)

    def __init__(self, folder: Folder, config: Configuration, loops: Sequence[Loop]) -> None:
        self._folder, self._config, self._loops = folder, config, loops
        self._originals = Originals(folder, config, loops)
        self._results = Results(folder, folder.models)
        self._max_kl: float | None = None
        self.names = list(dict.fromkeys(name for loop in loops for name in loop.names))

    def state(self, name: str) -> Sequence[State]:
        return conventions.state_of(self._folder.models[name])

    def decoding(self, name: str, results: Mapping[str, ir.Model]) -> ModelDecoding:
        loop = next(loop for loop in self._loops if name in loop.names)
        sizes = np.cumsum([_weight_bytes(self._folder.models[each]) for each in loop.names])
        share = float(sizes[loop.names.index(name)] / sizes[-1])
        return ModelDecoding(name, loop, share, self._originals, self._use(results), self._allow)

    def side_files(self, results: Mapping[str, ir.Model]) -> Mapping[str, bytes]:
        loop = self._loops[0]
        if len(loop.names) > 1 or (self._folder.path / GENAI_CONFIG).exists():
            return {}
        found = genai_config(loop.first, results[loop.first], self._config)
        if isinstance(found, str):
            self._folder.notes.append(f"there is no configuration for onnxruntime-genai: {found}")
            return {}
        return {GENAI_CONFIG: f"{json.dumps(found, indent=2)}\n".encode()}

    def verify(self, results: Mapping[str, ir.Model], error: float) -> Verification:
        verifier = LoopVerifier(self._originals, self._use(results), error, self._max_kl)
        return verifier.verdict(self._loops)

    def generate(self, context: int | None, tokens: int) -> Generated:
        start = self._originals.starts[0]
        start = start if context is None else _with_context(start, context)
        if len(start.tokens) + tokens > (limit := self._config.context_length or np.inf):
            raise UsageError(f"{self._folder.path}: the model takes at most {limit} tokens in all")
        loop = LoadedLoop(self._loops[0], self._results.loaded, self._config)
        text, seconds = loop.greedy(start, tokens, stops=False)
        given = (start.encoder_feed or {}).get(TOKENS, start.tokens)
        return Generated(self._config.text(text.tokens[start.prompt :]), given.size, seconds)

    def close(self) -> None:
        self._originals.close()
        self._results.close()

    def _use(self, results: Mapping[str, ir.Model]) -> Results:
        """Frees what the previous model's passes have loaded."""
        self._results.close()
        self._results = Results(self._folder, dict(results))
        return self._results

    def _allow(self, kl: float) -> None:
        self._max_kl = max(kl, self._max_kl or 0)


def _weight_bytes(model: ir.Model) -> int:
    values = (value for graph in model.graphs() for value in graph.initializers.values())
    return 1 + sum(value.const_value.nbytes for value in values if value.const_value)


def _with_context(start: Text, length: int) -> Text:
    if start.encoder_feed is None:
        return Text(np.resize(start.tokens, length), length)
    if TOKENS not in start.encoder_feed:
        raise UsageError("the encoder takes no text, so its context cannot be chosen")
    feed = {name: np.resize(array, (1, length)) for name, array in start.encoder_feed.items()}
    return dataclasses.replace(start, encoder_feed=feed)
