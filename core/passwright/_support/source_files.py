"""A Python file as a module, wherever it lies."""

from __future__ import annotations

import sys
import types
from pathlib import Path
from typing import Any


def module_from(path: Path, name: str) -> types.ModuleType:
    """Run the file. It may import its neighbours, as a script can, and leaves no bytecode."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module


def reduced(instance: object) -> tuple[Any, ...]:
    """For `pickle`, since another process cannot import a class of such a module by its name."""
    cls = type(instance)
    path = Path(sys.modules[cls.__module__].__file__ or "")
    return _instance_of, (path, cls.__module__, cls.__name__), vars(instance)


def _instance_of(path: Path, module_name: str, class_name: str) -> object:
    module = sys.modules.get(module_name)
    if module is None or module.__file__ != str(path):
        module = module_from(path, module_name)
    return object.__new__(getattr(module, class_name))
