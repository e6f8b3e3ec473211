"""Constant values, as passes see them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._errors import ModelError
from passwright._model import external, tensors
from passwright._model.carried import Sparse
from passwright._model.tensors import STREAMED_BYTES, Array, Tensor

_CONSTANT_ATTRIBUTES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


class Const:
    """A value that no caller can override. It is read-only, and reads no data until asked."""

    __slots__ = ("_small", "dtype", "shape", "tensor", "value")

    def __init__(self, value: ir.Value, tensor: Tensor) -> None:
        self.value = value
        self.tensor = tensor
        self.dtype: np.dtype[Any] = tensor.dtype.numpy()
        self.shape = tensors.dims_of(tensor)
        self._small: Array | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        """About what it takes in the file, where a list of small integers has one byte for each."""
        tensor, node = self.tensor, self.value.producer()
        if node is not None and "value_ints" in node.attributes:
            return 2 * self.size
        if isinstance(tensor, ir.TensorProtoTensor) and not tensor.raw.HasField("raw_data"):
            return min(self.nbytes, tensor.raw.ByteSize())
        return self.nbytes

    def numpy(self) -> Array:
        """All of the data. For a weight of unknown size, prefer `blocks`."""
        if self._small is not None:
            return self._small
        array = self.tensor.numpy().view()
        array.flags.writeable = False
        if array.nbytes < STREAMED_BYTES:
            self._small = array
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def blocks(self) -> Iterator[Array]:
        """The data as consecutive runs of rows, a few megabytes each."""
        return iter([self.numpy()]) if self.nbytes < STREAMED_BYTES else tensors.blocks(self.tensor)

    def head(self) -> Array:
        """The first few elements, or all of a small tensor. It is cheap whatever the size."""
        return self.numpy() if self.nbytes < STREAMED_BYTES else tensors.head(self.tensor)

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def is_all(self, number: float) -> bool:
        """Whether every element equals `number`."""
        return bool((self.head() == number).all()) and all(
            (block == number).all() for block in self.blocks()
        )

    def __repr__(self) -> str:
        return f"Const({self.value.name!r}, {self.dtype}{list(self.shape)})"


def loose(tensor: Tensor) -> ir.Value:
    """A constant in no graph. The editor stores it once a node that reads it is inserted."""
    return ir.Value(const_value=tensor)


def is_loose(value: ir.Value) -> bool:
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
    if tensor is None or isinstance(tensor, Sparse) or tensor.dtype == ir.DataType.STRING:
        return None
    try:
        return Const(value, external.readable(tensor))
    except ModelError:  # a proto whose external data was not loaded
        return None
