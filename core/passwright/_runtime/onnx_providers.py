"""Finding an execution provider of ONNX Runtime, whether it is built in or a plugin."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from passwright._runtime.runtime import Unavailable
from passwright._support import compat

CPU = "CPUExecutionProvider"


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _key(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def is_cpu(device: str | None) -> bool:
    return _key(device or CPU) == _key(CPU)


def provider_named(device: str | None) -> str:
    """The provider's full name. A plugin is registered when it is first asked for."""
    import onnxruntime

    wanted = _key(device or CPU)
    known = list(onnxruntime.get_available_providers())
    if wanted not in map(_key, known):
        for plugin in _plugins(wanted):
            known.append(plugin.get_ep_name())
            if _key(plugin.get_ep_name()) == wanted:
                _register(plugin)
    for provider in known:
        if _key(provider) == wanted:
            return str(provider)
    names = ", ".join(dict.fromkeys(map(short_name, known)))
    raise Unavailable(f"onnxruntime has no provider {device!r}; it has {names}")


def _plugins(wanted: str) -> list[ModuleType]:
    """Plugins have no entry point. They are modules such as `onnxruntime_ep_webgpu`."""
    names = [
        module.name
        for module in pkgutil.iter_modules()
        if module.name.startswith("onnxruntime_ep_") or module.name == f"onnxruntime_{wanted}"
    ]
    modules = map(importlib.import_module, names)
    return [module for module in modules if hasattr(module, "get_ep_name")]


_registered: set[str] = set()


@functools.cache
def _register(plugin: ModuleType) -> None:
    import onnxruntime

    name = plugin.get_ep_name()
    try:
        onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
    except Exception as error:
        raise Unavailable(f"onnxruntime cannot load {plugin.__name__}: {error}") from None
    _registered.add(name)


def hardware_of(provider: str) -> Any:
    """The `OrtEpDevice` on which a plugin runs, or None for a provider that is built in."""
    import onnxruntime

    if provider not in _registered:
        return None
    found = [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider]
    if not found:
        raise Unavailable(f"this machine has no device for {short_name(provider)}")
    # A plugin lists the CPU where it can simulate its hardware.
    return min(found, key=lambda each: each.device.type.name == "CPU")


@functools.cache
def kernels_of(provider: str) -> frozenset[tuple[str, str]]:
    """By domain and name. A provider that compiles graphs has none."""
    import onnxruntime

    try:
        return compat.onnxruntime_kernels(onnxruntime, provider, is_plugin=provider in _registered)
    except Exception:
        if provider not in _registered:
            raise
        return frozenset()  # it starts the plugin with no options; loading tells why that fails


def start_session(model: Any, options: Any, provider: str, settings: Mapping[str, str]) -> Any:
    """An `InferenceSession` in which the CPU takes only the nodes that the provider does not."""
    import onnxruntime

    providers: Any = [CPU] if provider == CPU else [(provider, dict(settings)), CPU]
    if (hardware := hardware_of(provider)) is not None:
        options.add_provider_for_devices([hardware], dict(settings))
        providers = None
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    if provider not in session.get_providers():  # a failure to start is only logged
        raise Unavailable(f"{short_name(provider)} does not start on this machine")
    return session
