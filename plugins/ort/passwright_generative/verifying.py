"""Comparing the results' loop with the originals', each on its own cache."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from passwright import RuntimeFailure, Unavailable, UsageError, Verification
from passwright_generative import prompts
from passwright_generative.conventions import LOGITS, MASK, Loop, inputs_of
from passwright_generative.loop import LoadedLoop, Text, kl_divergence
from passwright_generative.originals import Originals
from passwright_generative.results import Results
from passwright_generative.stepping import Array, takes

_PROMPTS, _NEW_TOKENS = 3, 24
_BATCH_STEPS = 4
# The relative error of a token's logits. Rounding in float32 gives about 1e-6. A model that rounds
# its activations to few bits turns any small change into whole steps of that rounding.
_EXACT, _COARSE = 1e-3, 0.1
_NARROW_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.INT8, ir.DataType.UINT8)
_OWN_CACHE_FACTOR = 2  # by which a few texts may exceed a bound on the mean of all
_SHOWN = 100  # characters of a text


class _Differs(Exception):
    pass


class LoopVerifier:
    """With `max_kl`, the results are lossy, and are held to that. Otherwise, to their logits."""

    def __init__(
        self, originals: Originals, results: Results, error: float, max_kl: float | None
    ) -> None:
        self._originals, self._results, self._max_kl = originals, results, max_kl
        self._folder, self._error = originals.folder, error
        self._tolerance = _EXACT
        self._kl: list[Array] = []
        self._same_top: list[Array] = []
        self._largest = 0.0
        self._placement = ""

    def verdict(self, loops: Sequence[Loop]) -> Verification:
        try:
            for loop in loops:
                self._check(loop, is_main=loop == loops[0])
                self._results.close()  # or else all of a folder's decoders fill the memory
                for name in loop.first, loop.later:
                    self._originals.unload(name)
        except _Differs as difference:
            return self._verification("different", f"{loop.later}: {difference}")
        except (RuntimeFailure, UsageError) as error:
            return Verification("could not check", f"{loop.later}: {error}")
        kl, same_top = np.concatenate(self._kl), np.concatenate(self._same_top)
        return self._verification(
            "equal",
            f"the loop ran on its own cache: mean KL {kl.mean():.2g} over {len(kl)} tokens, "
            f"with the same top token for {same_top.mean():.1%}",
        )

    def _verification(self, verdict: Literal["equal", "different"], reason: str) -> Verification:
        reason += f" ({self._placement})" if self._placement else ""
        allowed = f"a relative error of {self._tolerance:.2g} in each token's logits"
        if self._max_kl is not None:
            allowed = f"a mean KL divergence of {self._max_kl:g}"
        return Verification(verdict, reason, {LOGITS: self._largest}, tolerance=allowed)

    def _check(self, loop: Loop, *, is_main: bool) -> None:
        original = self._originals.loop(loop)
        result = LoadedLoop(loop, self._results.loaded, self._originals.config)
        starts = prompts.spread(self._originals.starts, _PROMPTS)
        texts = []
        for number, start in enumerate(starts, 1):
            self._folder.progress(f"verifying {loop.later}, text {number} of {len(starts)}")
            texts.append(original.greedy(start, _NEW_TOKENS))
        self._choose_tolerance(loop)
        pairs = [self._stepwise(original, result, text) for text, _ in texts]
        if loop.encoder is None and len(texts) > 1:
            pairs += self._padded_batch(original, result, [text for text, _ in texts])
        self._judge(pairs)
        if self._max_kl is not None:
            self._check_bound(self._max_kl, loop, result)
        if is_main:
            self._describe(result, starts[0], *texts[0])

    def _choose_tolerance(self, loop: Loop) -> None:
        with _blaming_result():
            placements = [self._results.loaded(name).session.placement for name in loop.names]
        self._placement = str(placements[-1])
        models = [self._folder.models[name] for name in loop.names]
        models += [self._results.models[name] for name in loop.names]
        is_coarse = any(map(_is_coarse, models)) or any(p.is_half_precision for p in placements)
        self._tolerance = self._error + (_COARSE if is_coarse else _EXACT)

    def _stepwise(
        self, original: LoadedLoop, result: LoadedLoop, text: Text
    ) -> tuple[Array, Array]:
        def logits(loop: LoadedLoop) -> Array:
            return loop.logits(text, loop.encode(text.encoder_feed)[0], stepwise=True)

        expected = logits(original)
        with _blaming_result():
            return expected, logits(result)

    def _padded_batch(
        self, original: LoadedLoop, result: LoadedLoop, texts: Sequence[Text]
    ) -> list[tuple[Array, Array]]:
        """Rows that are padded on the left by different amounts, if the models take such."""
        models = [each[original.loop.first] for each in (self._folder.models, self._results.models)]
        if not all(MASK in inputs_of(model) and takes(model, 0, len(texts)) for model in models):
            return []
        width = min(len(text.tokens) for text in texts)
        prompt = max(width - _BATCH_STEPS, min(len(texts), width))
        tokens = np.array([np.roll(text.tokens[:width], row) for row, text in enumerate(texts)])
        mask = (np.arange(width) >= np.minimum(np.arange(len(texts)), prompt - 1)[:, None]) * 1

        def logits(loop: LoadedLoop) -> Array:
            run, cuts = loop.start({}, width), range(prompt, width)
            parts = zip(np.split(tokens, cuts, axis=1), np.split(mask, cuts, axis=1))
            return np.concatenate([run.feed(*part)[:, -1] for part in parts])

        expected = logits(original)
        with _blaming_result():
            return [(expected, logits(result))]

    def _judge(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        kl = []
        for expected, actual in pairs:
            if expected.shape != actual.shape:
                raise _Differs(f"the logits have the shape {actual.shape}, not {expected.shape}")
            if np.isnan(expected).any():
                raise UsageError("the original's logits are NaN")
            errors, largest = _errors(expected, actual)
            self._largest = max(self._largest, largest)
            if self._max_kl is None and errors.max() > self._tolerance:
                step = int((errors > self._tolerance).argmax())
                raise _Differs(f"the logits of token {step + 1} are off by {errors[step]:.2g}")
            kl.append(kl_divergence(expected, actual))
            if self._max_kl is None:
                self._same_top.append(expected.argmax(-1) == actual.argmax(-1))
        mean = np.concatenate(kl).mean()
        if self._max_kl is None:
            self._kl += kl
        elif mean > _OWN_CACHE_FACTOR * self._max_kl:
            raise _Differs(f"on its own cache, the mean KL divergence is {mean:.3g}")

    def _check_bound(self, bound: float, loop: Loop, result: LoadedLoop) -> None:
        """On all texts. An encoder-decoder's are short, and all go token by token."""
        texts, kl = self._originals.texts, []
        for index, text in enumerate(texts):
            self._folder.progress(f"measuring {loop.later}, text {index + 1} of {len(texts)}")
            expected = self._originals.logits(loop, index)
            with _blaming_result():
                encoded = result.encode(text.encoder_feed)[0]
                actual = result.logits(text, encoded, stepwise=bool(loop.encoder) or not index)
            kl.append(kl_divergence(expected, actual))
            self._same_top.append(expected.argmax(-1) == actual.argmax(-1))
        self._kl += kl
        if (mean := np.concatenate(kl).mean()) > bound:
            raise _Differs(f"the mean KL divergence is {mean:.3g}")

    def _describe(
        self, result: LoadedLoop, start: Text, text: Text, seconds: Sequence[float]
    ) -> None:
        with _blaming_result():
            own, own_seconds = result.greedy(start, _NEW_TOKENS)
        before, after = (self._originals.config.text(each.tokens)[:_SHOWN] for each in (text, own))
        if np.array_equal(text.tokens, own.tokens):
            self._folder.notes.append(f"both generate {before!r}")
        else:
            self._folder.notes.append(f"the original generates {before!r}, the result {after!r}")
        if min(len(seconds), len(own_seconds)) > 1:
            self._folder.notes.append(
                f"the first token takes {_speed(own_seconds)}; in the original, {_speed(seconds)}"
            )


@contextlib.contextmanager
def _blaming_result() -> Iterator[None]:
    """The original has taken the same inputs."""
    try:
        yield
    except Unavailable:
        raise
    except RuntimeFailure as error:
        raise _Differs(f"the result does not run: {error}") from None


def _errors(expected: Array, actual: Array) -> tuple[Array, float]:
    """The relative error of each row, and the largest difference. Masked logits must stay so."""
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    counts = expected > expected.max(-1, keepdims=True) - 1e4
    with np.errstate(invalid="ignore"):
        stays_masked = actual < expected.max(-1, keepdims=True) - 1e3
        difference = np.where(counts | ~stays_masked, np.abs(actual - expected), 0)
    difference = np.nan_to_num(difference, nan=np.inf, posinf=np.inf)
    # A shift of all logits changes nothing, so their spread is the scale.
    scale = np.std(expected, axis=-1, where=counts) + np.finfo(np.float32).eps
    return np.sqrt(np.mean(difference**2, axis=-1)) / scale, float(difference.max())


def _is_coarse(model: ir.Model) -> bool:
    weights = (value for graph in model.graphs() for value in graph.initializers.values())
    return any(value.dtype in _NARROW_TYPES for value in weights)


def _speed(seconds: Sequence[float]) -> str:
    rate = 1 / statistics.median(seconds[1:])
    return f"{1000 * seconds[0]:.1f} ms, and then {rate:.0f} tokens a second"
