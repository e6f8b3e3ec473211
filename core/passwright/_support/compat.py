"""Every use of another library's private names. Each has a test that a new release would fail."""

# ruff: noqa: SLF001

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx_ir as ir

_WIDE = 256  # inputs, from which copying them all for each edit would dominate


def uses_of(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    """A live view. `value.uses()` copies, which is quadratic for what thousands of nodes read."""
    return value._uses.keys()


def existing_meta(value: ir.Value, key: str) -> Any:
    """An entry of `value.meta`, without making the store that most values never need."""
    return value._metadata.get(key) if value._metadata else None


def remove_node(graph: ir.Graph, node: ir.Node) -> None:
    """`Graph.remove` hashes all of the graph's outputs on each call."""
    node.graph = None
    graph._nodes.remove(node)


def replace_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    """`Node.replace_input_with` copies all of the node's inputs on each call."""
    inputs = node.inputs
    if len(inputs) < _WIDE or getattr(node, "device_configurations", None):
        node.replace_input_with(index, value)
        return
    values = inputs.values if isinstance(inputs, _WideInputs) else list(inputs)
    old, values[index] = values[index], value
    # A new object each time, since caches tell by its identity that the inputs have changed.
    node._inputs = _WideInputs(values)  # type: ignore[assignment]
    if old is not None:
        old._remove_usage(node, index)
    if value is not None:
        value._add_usage(node, index)


class _WideInputs(Sequence[Any]):
    """Stands for a tuple of inputs, over a list that can be edited in place."""

    def __init__(self, values: list[ir.Value | None]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[ir.Value | None]:
        return iter(self.values)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self.values[index]) if isinstance(index, slice) else self.values[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | _WideInputs) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*self, *other)


def is_value_arithmetic(error: BaseException) -> bool:
    """Whether onnx-ir refused `a + b` on values. Its own advice would bypass the builder."""
    return isinstance(error, ValueError) and "set_value_magic_handler" in str(error)


def onnxruntime_kernels(
    onnxruntime: Any, provider: str, *, is_plugin: bool = False
) -> frozenset[tuple[str, str]]:
    """The domain and name of each of a provider's kernels. No public function lists them."""
    state = onnxruntime.capi._pybind_state
    found = (
        state.get_registered_ep_kernel_defs(provider) if is_plugin else state.get_all_opkernel_def()
    )
    return frozenset((each.domain, each.op_name) for each in found if each.provider == provider)
