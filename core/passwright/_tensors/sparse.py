"""Sparse tensors, which onnx-ir has no class for."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from passwright._tensors.lazy import Array, Streamed


class Sparse(Streamed):
    """A sparse tensor. It reads as a dense one, and is saved as it came."""

    def __init__(self, proto: onnx.SparseTensorProto) -> None:
        super().__init__(ir.DataType(proto.values.data_type), proto.dims)
        self.proto = proto
        self.name = proto.values.name

    def numpy(self) -> Array:
        dense = np.zeros(self.dims, self.dtype.numpy())
        indices = numpy_helper.to_array(self.proto.indices)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), self.dims)
        dense.reshape(-1)[flat] = numpy_helper.to_array(self.proto.values)
        return dense
