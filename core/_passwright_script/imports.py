"""Importing onnx-ir without sympy, which is half of its import time and seldom needed."""

import importlib
import sys
import types
from typing import Any

# onnx-ir puts these in a table as it is imported, and only ever calls them.
_TABLED = frozenset({"Max", "Min", "Mod", "floor", "sqrt"})


class _DeferredSympy(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get("sympy") is self:
            if name in _TABLED:
                return lambda *args, **kwargs: getattr(self, name)(*args, **kwargs)
            del sys.modules["sympy"]
        return getattr(importlib.import_module("sympy"), name)


def import_onnx_ir() -> None:
    """It gets a stand-in that imports the real sympy on first use. No other code sees that."""
    stand_in = sys.modules.setdefault("sympy", _DeferredSympy("sympy"))
    try:
        importlib.import_module("onnx_ir")
    finally:
        if isinstance(stand_in, _DeferredSympy) and sys.modules.get("sympy") is stand_in:
            del sys.modules["sympy"]
