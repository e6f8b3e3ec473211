"""The configuration with which onnxruntime-genai runs a decoder."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from passwright_generative import conventions as names
from passwright_generative.configuration import Configuration
from passwright_generative.conventions import caches_of, inputs_of, outputs_of

_DEFAULT_CONTEXT = 2048
_SEARCH_KEYS = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
_IN_PLACE = "passwright.cache_in_place"  # the pass ort.update_cache_in_place sets this metadata


def shares_buffer(model: ir.Model) -> bool:
    """Whether each cache's input and output may be one buffer of the final length."""
    inputs, outputs, caches = inputs_of(model), outputs_of(model), caches_of(model)
    is_prepared = _IN_PLACE in model.metadata_props or model.producer_name == "onnxruntime-genai"

    def is_updated_directly(past: str, present: str) -> bool:
        node = outputs[present].producer() if present in outputs else None
        is_attention = node is not None and node.op_type == "GroupQueryAttention"
        return is_attention and node in inputs[past].consumers()

    return is_prepared and bool(caches) and all(map(is_updated_directly, caches, caches.values()))


def genai_config(name: str, model: ir.Model, config: Configuration) -> dict[str, Any] | str:
    """The contents of `genai_config.json` for the model in this file, or why there are none."""
    inputs, caches = inputs_of(model), caches_of(model)
    shapes = {(inputs[past].shape or ())[1::2] for past in caches}
    heads, head_size = next(iter(shapes), (None, None))
    words = config.vocabulary_size(model)
    known = [each for each in (names.TOKENS, names.MASK, names.POSITIONS) if each in inputs]
    if others := inputs.keys() - {*known, *caches}:
        return f"it cannot feed {min(others)!r}"
    if len(shapes) != 1 or not (isinstance(heads, int) and isinstance(head_size, int)):
        return "it needs a cache with the same, fixed heads in all layers"
    if not (config.end_tokens and words):
        return "no config.json gives eos_token_id"
    context = config.context_length or _DEFAULT_CONTEXT
    query_heads = config.get("num_attention_heads") or config.get("n_head") or heads
    decoder: dict[str, Any] = {
        "filename": name,
        "session_options": {"provider_options": []},
        "head_size": head_size,
        "hidden_size": config.get("hidden_size") or query_heads * head_size,
        "num_attention_heads": query_heads,
        "num_key_value_heads": heads,
        "num_hidden_layers": len(caches) // 2,
        "inputs": {each: each for each in known}
        | {f"past_{part}_names": f"past_key_values.%d.{part}" for part in ("key", "value")},
        "outputs": {names.LOGITS: names.LOGITS}
        | {f"present_{part}_names": f"present.%d.{part}" for part in ("key", "value")},
    }
    tokens = {key: config.get(key) for key in ("bos_token_id", "pad_token_id")}
    search = {key: config.get(key) for key in _SEARCH_KEYS if config.get(key) is not None}
    return {
        "model": {
            "type": "decoder",  # the generic type: the graph holds all that is particular
            "vocab_size": words,
            "context_length": context,
            "eos_token_id": config.get("eos_token_id"),
            **{
                key: config.end_tokens[0] if token is None else token
                for key, token in tokens.items()
            },
            "decoder": decoder,
        },
        "search": {"max_length": context, "past_present_share_buffer": shares_buffer(model)}
        | search,
    }
