"""What a folder's configuration files and its tokenizer say."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
import onnx_ir as ir

from passwright import UsageError
from passwright_generative.conventions import LOGITS, outputs_of

GENAI_CONFIG = "genai_config.json"
_TOKENIZER = "tokenizer.json"
_Token = Annotated[int, msgspec.Meta(ge=0)]
_CONTEXT_KEYS = (
    "max_target_positions",
    "max_position_embeddings",
    "n_positions",
    "context_length",
)


class _Known(TypedDict, total=False):
    """The types of the entries that the loop relies on."""

    architectures: list[str]
    bos_token_id: _Token
    decoder_start_token_id: _Token
    eos_token_id: _Token | list[_Token]
    forced_bos_token_id: _Token
    forced_decoder_ids: list[tuple[_Token, _Token | None]]
    no_timestamps_token_id: _Token
    head_size: int
    vocab_size: int
    context_length: int
    max_position_embeddings: int
    max_target_positions: int
    n_positions: int


class Configuration:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        genai = _read(folder / GENAI_CONFIG).get("model", {})
        files = [genai, genai.get("decoder", {}), _read(folder / "config.json")]
        files.append(_read(folder / "generation_config.json"))
        self._values = {key: v for each in files for key, v in each.items() if v is not None}
        try:
            msgspec.convert(self._values, _Known)
        except msgspec.ValidationError as error:
            raise UsageError(f"{folder}: its configuration is not usable: {error}") from None

    def get(self, key: str) -> Any:
        return self._values.get(key)

    @property
    def is_causal(self) -> bool:
        names = self.get("architectures") or ()
        return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names)

    @property
    def context_length(self) -> int | None:
        return next((n for n in map(self.get, _CONTEXT_KEYS) if n is not None and n > 0), None)

    @property
    def end_tokens(self) -> list[int]:
        given = self.get("eos_token_id")
        return [] if given is None else given if isinstance(given, list) else [given]

    @property
    def forced_tokens(self) -> dict[int, int]:
        """The tokens at fixed positions of an encoder-decoder's text, such as Whisper's task."""
        start = self._values.get("decoder_start_token_id", self.get("bos_token_id")) or 0
        forced = {0: start, 1: self.get("forced_bos_token_id")}
        forced |= dict(self.get("forced_decoder_ids") or ())
        forced = {position: token for position, token in forced.items() if token is not None}
        if (plain := self.get("no_timestamps_token_id")) and plain not in forced.values():
            forced[max(forced) + 1] = plain
        return forced

    def vocabulary_size(self, decoder: ir.Model) -> int | None:
        *_, declared = outputs_of(decoder)[LOGITS].shape or [None]
        return declared if isinstance(declared, int) else self.get("vocab_size")

    @property
    def has_tokenizer(self) -> bool:
        return (self._folder / _TOKENIZER).is_file()

    def tokens(self, text: str, limit: int) -> list[int]:
        return [int(token) for token in self._tokenizer.encode(text).ids[:limit]]

    def text(self, tokens: Iterable[int]) -> str:
        if not self.has_tokenizer:
            return " ".join(map(str, tokens))
        return str(self._tokenizer.decode([int(token) for token in tokens]))

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        path = self._folder / _TOKENIZER
        if not self.has_tokenizer:
            raise UsageError(f"prompts need the model's tokenizer, and there is no {path}")
        unpadded = json.dumps(_read(path) | {"padding": None, "truncation": None})
        try:
            tokenizer: Any = Tokenizer.from_str(unpadded)
            # From release 1.0 of the library, it is the compiled tokenizer that encodes.
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # the library has no class of its own
            raise UsageError(f"{path}: not a tokenizer ({error})") from None


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: cannot be read as JSON ({error})") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path}: not a JSON object")
    return values
