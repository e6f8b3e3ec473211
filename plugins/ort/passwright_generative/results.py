"""The results of a folder's models, loaded in the runtime that they are for."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from passwright import Folder
from passwright_generative.genai import shares_buffer
from passwright_generative.stepping import Loaded


class Results:
    def __init__(self, folder: Folder, models: Mapping[str, ir.Model]) -> None:
        self._folder, self.models = folder, models
        self._loaded: dict[str, Loaded] = {}

    def loaded(self, name: str) -> Loaded:
        """With one buffer for the cache if it takes that, as onnxruntime-genai will run it."""
        if name not in self._loaded:
            model = self.models[name]
            in_place = shares_buffer(model)
            self._loaded[name] = Loaded(model, self._folder.load(model), in_place=in_place)
        return self._loaded[name]

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].session.close()
