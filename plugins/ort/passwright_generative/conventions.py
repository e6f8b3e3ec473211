"""The names that optimum and onnxruntime-genai give to files, inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import onnx_ir as ir

from passwright import State

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
ENCODED, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
USE_CACHE, CACHE_POSITIONS = "use_cache_branch", "cache_position"
ENCODER_OUTPUT = "last_hidden_state"
CACHE_AXIS = 2

_DECODER_INPUTS = {TOKENS, MASK, POSITIONS, ENCODED, ENCODER_MASK, USE_CACHE, CACHE_POSITIONS}
_PAST = re.compile(r"past_key_values(\.\d+(\.decoder|\.encoder)?\.(key|value))")


class Loop(NamedTuple):
    """The files that run together: an encoder, the decoder of the first step, and of the others."""

    encoder: str | None
    first: str
    later: str

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self)))


def inputs_of(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name or "": value for value in model.graph.inputs if not value.is_initializer()}


def outputs_of(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name or "": value for value in model.graph.outputs}


def caches_of(model: ir.Model) -> dict[str, str]:
    """Each input of the cache, with the name of the output that feeds it."""
    matches = filter(None, map(_PAST.fullmatch, inputs_of(model)))
    return {match[0]: f"present{match[1]}" for match in matches}


def grows(cache: str) -> bool:
    """The keys and values of the encoder's output are computed once, in the first step."""
    return ".encoder." not in cache


def state_of(model: ir.Model) -> list[State]:
    outputs = outputs_of(model)
    return [
        State(past, present if present in outputs else None, CACHE_AXIS)
        for past, present in caches_of(model).items()
    ]


def loops_in(models: Mapping[str, ir.Model], *, is_causal: bool) -> list[Loop]:
    """Each way to generate with the folder's files, those with a cache and one decoder first.

    `is_causal` tells a decoder without a cache from an encoder that also gives logits.
    """
    loops = []
    for name, model in models.items():
        if not _is_decoder(model):
            continue
        path = PurePosixPath(name)
        first = str(path.with_name(path.name.replace("decoder_with_past_model", "decoder_model")))
        if first not in models or not _is_decoder(models[first]):
            first = name
        encoder = _encoder_for(path, models) if ENCODED in inputs_of(models[first]) else None
        loop = Loop(encoder, first, name)
        if _is_complete(loop, models) and (is_causal or encoder or caches_of(model)):
            loops.append(loop)
    # A decoder without a cache needs no loop of its own if it starts another.
    starters = {loop.first for loop in loops if loop.first != loop.later}
    loops = [loop for loop in loops if loop.later not in starters]
    return sorted(loops, key=lambda loop: (len(loop.names), len(loop.later), loop.later))


def _is_decoder(model: ir.Model) -> bool:
    inputs, outputs, caches = inputs_of(model), outputs_of(model), caches_of(model)
    ranks = {name: len(value.shape or ()) for name, value in inputs.items()}
    return (
        LOGITS in outputs
        and ranks.get(TOKENS) == ranks.get(MASK, 2) == ranks.get(POSITIONS, 2) == 2
        and inputs.keys() <= _DECODER_INPUTS | caches.keys()
        and all(ranks[past] == 4 and _starts_empty(inputs[past], past) for past in caches)
        and all(present in outputs for past, present in caches.items() if grows(past))
    )


def _starts_empty(past: ir.Value, name: str) -> bool:
    return not grows(name) or not isinstance((past.shape or ())[CACHE_AXIS], int)


def _encoder_for(decoder: PurePosixPath, models: Mapping[str, ir.Model]) -> str | None:
    """A variant such as `decoder_model_merged_fp16` goes with `encoder_model_fp16`."""
    name = re.sub("decoder(_with_past)?_model(_merged)?", "encoder_model", decoder.name)
    path = str(decoder.with_name(name))
    return path if path in models and ENCODER_OUTPUT in outputs_of(models[path]) else None


def _is_complete(loop: Loop, models: Mapping[str, ir.Model]) -> bool:
    """Whether something gives each input of the decoders."""
    first, later = models[loop.first], models[loop.later]
    if loop.encoder is None and {ENCODED, ENCODER_MASK} & inputs_of(first).keys():
        return False
    needs_start = USE_CACHE not in inputs_of(first) and not all(map(grows, caches_of(first)))
    return not needs_start and set(caches_of(later).values()) <= outputs_of(first).keys()
