"""ONNX Runtime, the built-in runtime and the reference for all others."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper

from passwright._runtime import onnx_providers
from passwright._runtime.onnx_providers import CPU, is_cpu, provider_named, short_name
from passwright._runtime.runtime import (
    Feed,
    LoadedModel,
    LoadOptions,
    Runtime,
    Unavailable,
    Unsupported,
)

LIBRARY = "library"  # the option that names libraries of custom operators
_QUIET = 4  # its severity for fatal errors alone
_UNKNOWN_OPERATOR = "is not a registered function/op"
# It has one class of error for an invalid model and for one that is too new for it.
_TOO_NEW = (
    _UNKNOWN_OPERATOR,
    "Unsupported model IR version",
    "official released onnx opset",
    "NOT_IMPLEMENTED",
)


class OnnxRuntime(Runtime):
    """The device is a provider, such as `CUDAExecutionProvider` or just `cuda`.

    The option `library` names libraries of custom operators. A key with a dot is an entry of the
    session's configuration, and any other key is an option of the provider. A pack for one provider
    subclasses it, and overrides `configured`.
    """

    name = "onnxruntime"
    package = "onnxruntime"
    settings: Collection[str] | None = None

    def configured(self, options: LoadOptions) -> LoadOptions:
        """The options, with the provider as the device and with the settings that it needs."""
        return options

    def load(self, path: Path, options: LoadOptions) -> LoadedModel:
        import onnxruntime

        options = self.configured(options)
        provider = provider_named(options.device)
        try:
            session = _session(str(path), provider, options)
        except Unavailable:
            raise
        except Exception as error:
            if provider != CPU:
                _require_start(provider, options)
            if any(sign in str(error) for sign in _TOO_NEW):
                raise Unsupported(str(error)) from None
            raise
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = _QUIET
        names = [each.name for each in session.get_outputs()]

        def run(feed: Feed) -> Mapping[str, Any]:
            return dict(zip(names, session.run(None, dict(feed), quiet)))

        if provider == CPU:
            return LoadedModel(run, functools.partial(_run_in_place, session, quiet))
        nodes = list(_assigned_nodes(session))
        return LoadedModel(
            run,
            device=_device_name(provider),
            on_device=[operator for operator, place in nodes if place != CPU],
            on_cpu=[operator for operator, place in nodes if place == CPU],
        )

    def has_kernel(self, domain: str, name: str) -> bool:
        return self.has_kernel_on(LoadOptions(), domain, name)

    def has_kernel_on(self, options: LoadOptions, domain: str, name: str) -> bool:
        """A kernel of the CPU counts too, since a node that falls back to it is reported."""
        options = self.configured(options)
        providers = {CPU, provider_named(options.device)}
        if any((domain, name) in onnx_providers.kernels_of(each) for each in providers):
            return True
        return _is_in_library(options, domain, name)

    def is_exact(self, device: str | None) -> bool:
        return type(self) is OnnxRuntime and is_cpu(device)


def _run_in_place(
    session: Any, options: Any, feed: Feed, shared: Mapping[str, str]
) -> Mapping[str, Any]:
    import onnxruntime

    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(feed[name]) for name in feed}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    returned = [each.name for each in session.get_outputs() if each.name not in shared]
    for name in returned:
        binding.bind_output(name)
    for name, source in shared.items():
        binding.bind_ortvalue_output(name, values[source])
    session.run_with_iobinding(binding, options)
    return {name: value.numpy() for name, value in zip(returned, binding.get_outputs())}


def _session(model: str | bytes, provider: str, options: LoadOptions) -> Any:
    import onnxruntime

    config = onnxruntime.SessionOptions()
    config.log_severity_level = _QUIET
    config.intra_op_num_threads = options.threads or 0
    # Idle sessions wait beside the one that runs, and must not take its cores.
    entries = {"session.intra_op.allow_spinning": "0"}
    if not options.optimize:
        config.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        entries["session.disable_prepacking"] = "1"
    if provider != CPU:
        entries["session.record_ep_graph_assignment_info"] = "1"
    of_provider = {}
    for key, value in options.settings.items():
        if key == LIBRARY:
            _register_libraries(config, value)
        elif "." in key:
            entries[key] = value
        elif provider == CPU:
            raise Unavailable(f"onnxruntime has no option {key!r} for the CPU")
        else:
            of_provider[key] = value
    for key, value in entries.items():
        config.add_session_config_entry(key, value)
    return onnx_providers.start_session(model, config, provider, of_provider)


def _register_libraries(config: Any, paths: str) -> None:
    for path in paths.split(os.pathsep):
        try:
            config.register_custom_ops_library(path)
        except Exception as error:
            raise Unavailable(f"onnxruntime cannot load the library {path}: {error}") from None


def _one_node(domain: str, name: str) -> bytes:
    x, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, [2]) for each in "xy")
    graph = helper.make_graph([helper.make_node(name, ["x"], ["y"], domain=domain)], "g", [x], [y])
    opsets = [helper.make_opsetid(*each) for each in {domain: 1, "": 13}.items()]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def _require_start(provider: str, options: LoadOptions) -> None:
    """Tells a provider that fails on any model from one that fails on the user's."""
    try:
        _session(_one_node("", "Relu"), provider, options)
    except Exception as error:
        cause = str(error).rpartition("[ONNXRuntimeError]")[2].strip(" :")
        raise Unavailable(f"{short_name(provider)} does not start here: {cause}") from None


def _is_in_library(options: LoadOptions, domain: str, name: str) -> bool:
    """A library does not list its operators, but an unknown one has an error of its own."""
    if LIBRARY not in options.settings:
        return False
    only_library = LoadOptions(settings={LIBRARY: options.settings[LIBRARY]})
    try:
        _session(_one_node(domain, name), CPU, only_library)
    except Unavailable:
        raise
    except Exception as error:
        return _UNKNOWN_OPERATOR not in str(error)
    return True


def _assigned_nodes(session: Any) -> Iterator[tuple[str, str]]:
    """The operator and the provider of each node."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        raise Unavailable("this onnxruntime is too old to say which nodes ran on the device")
    for part in session.get_provider_graph_assignment_info():
        yield from ((node.op_type, part.ep_name) for node in part.get_nodes())


def _device_name(provider: str) -> str:
    hardware = onnx_providers.hardware_of(provider)
    is_simulated = hardware is not None and hardware.device.type.name == "CPU"
    return (
        f"{short_name(provider)} (simulated on the CPU)" if is_simulated else short_name(provider)
    )
