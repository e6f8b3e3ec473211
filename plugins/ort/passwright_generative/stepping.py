"""Running a folder's decoders step by step, on their own cache."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from passwright import Feed, Session, UsageError
from passwright_generative import conventions as names
from passwright_generative.conventions import caches_of, grows, inputs_of

Array: TypeAlias = npt.NDArray[Any]


@dataclasses.dataclass
class Loaded:
    """A model, for its interface, and the session that runs it."""

    model: ir.Model
    session: Session
    further_inputs: Feed = dataclasses.field(default_factory=dict)
    in_place: bool = False
    """Whether its cache is one buffer of the final length."""

    @functools.cached_property
    def caches(self) -> dict[str, str]:
        return caches_of(self.model)

    @functools.cached_property
    def inputs(self) -> dict[str, ir.Value]:
        return inputs_of(self.model)


def encode(encoder: Loaded, feed: Feed) -> tuple[Feed, float]:
    """What the decoders take from the encoder, and the seconds that it ran."""
    outputs, seconds = encoder.session.step({**feed, **encoder.further_inputs}, {}, is_first=True)
    hidden = outputs[names.ENCODER_OUTPUT]
    mask = feed.get(names.MASK)
    if mask is None or np.shape(mask) != hidden.shape[:2]:
        mask = np.ones(hidden.shape[:2], np.int64)
    return {names.ENCODED: hidden, names.ENCODER_MASK: mask}, seconds


def token_feed(tokens: Array, mask: Array) -> dict[str, Any]:
    """All that any decoder takes about the new tokens. `mask` covers the earlier ones too."""
    total, new = mask.shape[1], tokens.shape[1]
    return {
        names.TOKENS: tokens,
        names.MASK: mask,
        names.POSITIONS: np.maximum(mask.cumsum(1) - 1, 0)[:, total - new :],
        names.CACHE_POSITIONS: np.arange(total - new, total),
        names.USE_CACHE: np.array([total > new]),
    }


def empty_cache(model: ir.Model, batch: int, head_size: int | None, room: int = 0) -> Feed:
    """`head_size` is for onnxruntime-genai's models, which do not declare it."""
    feed, inputs = {}, inputs_of(model)
    for name in caches_of(model):
        value = inputs[name]
        _, heads, length, size = value.shape or [None] * 4
        size = size if isinstance(size, int) else head_size
        if not (isinstance(heads, int) and size and value.dtype):
            raise UsageError(f"the number or the size of the heads of {name!r} is not declared")
        length = length if isinstance(length, int) else room
        feed[name] = np.zeros((batch, heads, length, size), value.dtype.numpy())
    return feed


def only_inputs(model: ir.Model, feed: Feed) -> Feed:
    """The entries that the model takes, in its types."""
    types = {name: v.dtype.numpy() if v.dtype else None for name, v in inputs_of(model).items()}
    return {name: np.asarray(feed[name], dtype) for name, dtype in types.items()}


def takes(model: ir.Model, axis: int, size: int) -> bool:
    """Whether the tokens may have this size along an axis."""
    declared = (inputs_of(model)[names.TOKENS].shape or ())[axis]
    return not isinstance(declared, int) or declared == size


class Run:
    """One batch on its way through the decoders.

    `room` is the most tokens that it will get. With `records`, `feeds` gets each step's complete
    inputs, and the cache comes back from the runtime's process for that.
    """

    def __init__(
        self,
        first: Loaded,
        later: Loaded,
        encoded: Feed,
        *,
        room: int,
        head_size: int | None,
        records: bool = False,
    ) -> None:
        self._first, self._later, self._room, self._head_size = first, later, room, head_size
        self._records = records
        self._encoded = encoded
        self._previous: Loaded | None = None
        self._cache: dict[str, Any] = {}  # what of it the runtime's process does not hold
        self._tokens = self._mask = np.zeros((0, 0), np.int64)
        self.seconds: list[float] = []
        self.feeds: list[Feed] = []

    def feed(self, tokens: Array, mask: Array | None = None) -> Array:
        """The logits after each of the new tokens, or after the last if the model gives no more."""
        tokens = np.asarray(tokens, np.int64)
        mask = np.ones_like(tokens) if mask is None else mask
        if self._previous is None:
            self._tokens, self._mask = tokens, mask
        else:
            self._tokens, self._mask = (
                np.hstack([self._tokens, tokens]),
                np.hstack([self._mask, mask]),
            )
        given = tokens if self._later.caches else self._tokens
        logits: Array = self._step(token_feed(given, self._mask))[names.LOGITS]
        return logits.reshape(len(tokens), -1, logits.shape[-1])[:, -tokens.shape[1] :]

    def _step(self, feed: dict[str, Any]) -> Mapping[str, Any]:
        is_start = self._previous is None
        decoder = self._first if is_start else self._later
        is_new_session = decoder is not self._previous or self._records
        if is_start:
            room = self._room if decoder.in_place else 0
            feed |= empty_cache(decoder.model, len(self._mask), self._head_size, room)
        if is_new_session:
            feed |= {**self._encoded, **self._cache, **decoder.further_inputs}
        # After its first step, a merged decoder gives placeholders for the encoder's part.
        produced = {
            present: past for past, present in self._later.caches.items() if is_start or grows(past)
        }
        stays = decoder is self._later and not self._records
        outputs, seconds = decoder.session.step(
            feed, produced if stays else {}, is_first=is_new_session, in_place=decoder.in_place
        )
        if not stays:
            self._cache |= {past: outputs[present] for present, past in produced.items()}
        if self._records:
            self.feeds.append(only_inputs(decoder.model, feed))
        self._previous = decoder
        self.seconds.append(seconds)
        return outputs
