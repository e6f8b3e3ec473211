"""Constant values, as passes see them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._support.errors import ModelError
from passwright._tensors import external, lazy
from passwright._tensors.lazy import STREAMED_BYTES, Array, Tensor, is_kind
from passwright._tensors.sparse import Sparse

_CONSTANT_ATTRIBUTES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


class Const:
    """A value that no caller can override. It is read-only, and reads no data until asked."""

    __slots__ = ("_head", "dtype", "nbytes", "ndim", "shape", "size", "tensor", "value")

    def __init__(self, value: ir.Value, tensor: Tensor) -> None:
        self.value = value
        self.tensor = tensor
        self.dtype: np.dtype[Any] = tensor.dtype.numpy()
        self.shape = lazy.dims_of(tensor)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._head: Array | None = None

    @property
    def stored_bytes(self) -> int:
        """About what it takes in the file, where a list of small integers has one byte for each."""
        tensor, node = self.tensor, self.value.producer()
        if node is not None and "value_ints" in node.attributes:
            return 2 * self.size
        if is_kind(tensor, ir.TensorProtoTensor) and not tensor.raw.HasField("raw_data"):
            return min(self.nbytes, tensor.raw.ByteSize())
        return self.nbytes

    def numpy(self) -> Array:
        """All of the data. For a weight of unknown size, prefer `blocks`."""
        return self.head() if self.nbytes < STREAMED_BYTES else _read_only(self.tensor.numpy())

    def head(self) -> Array:
        """The first few elements, or all of a small tensor. It is cheap whatever the size."""
        if self._head is None:
            is_small = self.nbytes < STREAMED_BYTES
            data = self.tensor.numpy() if is_small else lazy.head(self.tensor).copy()
            self._head = _read_only(data)
        return self._head

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def blocks(self) -> Iterator[Array]:
        """The data as consecutive runs of rows, a few megabytes each."""
        return iter([self.numpy()]) if self.nbytes < STREAMED_BYTES else lazy.blocks(self.tensor)

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def is_all(self, number: float) -> bool:
        """Whether every element equals `number`."""
        if self.size and (self.head() != number).any():
            return False
        return all((block == number).all() for block in self.blocks())

    def __repr__(self) -> str:
        return f"Const({self.value.name!r}, {self.dtype}{list(self.shape)})"


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def detached(tensor: Tensor) -> ir.Value:
    """A constant in no graph. The editor stores it once a node that reads it is inserted."""
    return ir.Value(const_value=tensor)


def is_detached(value: ir.Value) -> bool:
    return value.const_value is not None and value.producer() is None and value.graph is None


def constant_node_tensor(node: ir.Node) -> Tensor | None:
    if node.op_type != "Constant" or node.domain or len(node.attributes) != 1:
        return None
    [attr] = node.attributes.data.values()
    if attr.value is None:
        return None
    if attr.name in _CONSTANT_ATTRIBUTES:
        return ir.Tensor(np.array(attr.value, _CONSTANT_ATTRIBUTES[attr.name]))
    return attr.value if attr.name == "value" and attr.type is ir.AttributeType.TENSOR else None


def as_const(value: ir.Value, tensor: Tensor | None) -> Const | None:
    """Wrap a tensor, unless it is of a kind that passes should leave alone."""
    if tensor is None or is_kind(tensor, Sparse) or tensor.dtype == ir.DataType.STRING:
        return None
    try:
        return Const(value, external.readable(tensor))
    except ModelError:  # a proto whose external data was not loaded
        return None
