"""Tensors that hold no data: they read it from a file, or compute it, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from passwright._tensors.source import Source

Array = np.ndarray[Any, np.dtype[Any]]
Tensor = ir.TensorProtocol
_T = TypeVar("_T")

# Smaller tensors stay in memory and inline: onnxruntime needs Reshape targets and the like there.
STREAMED_BYTES = 1024
BLOCK_BYTES = 4 << 20
_HEAD = 16
_TILE = 256


class Streamed(ir.LazyTensor):
    """A tensor whose data is produced on request and never kept."""

    cost = 1  # how many tensors are read or computed to produce this one
    rereads = False  # whether each run of rows reads all of some source

    def __init__(self, dtype: ir.DataType, shape: Sequence[int]) -> None:
        super().__init__(lambda: ir.Tensor(self.numpy(), dtype), dtype, ir.Shape(shape))
        self.dims = tuple(shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def by_rows(self) -> bool:
        """Whether `rows` costs less memory than the whole tensor."""
        return False

    def rows(self, start: int, stop: int) -> Array:
        raise NotImplementedError

    def numpy(self) -> Array:
        return self.rows(0, self.dims[0])


class Stored(Streamed):
    """Raw bytes at an offset in a file."""

    def __init__(
        self, source: Source, offset: int, dtype: ir.DataType, shape: Sequence[int]
    ) -> None:
        super().__init__(dtype, shape)
        self.source = source
        self.offset = offset

    @property
    def by_rows(self) -> bool:
        return bool(self.dims) and self.dtype.bitwidth >= 8

    def rows(self, start: int, stop: int) -> Array:
        dtype = self.dtype.numpy()
        width = math.prod(self.dims[1:]) * dtype.itemsize
        data = self.source.read(self.offset + start * width, (stop - start) * width)
        return np.frombuffer(data, dtype).reshape(stop - start, *self.dims[1:])

    def numpy(self) -> Array:
        return super().numpy() if self.by_rows else self.in_memory().numpy()

    def tobytes(self) -> bytes:
        return self.source.read(self.offset, self.nbytes)

    def in_memory(self) -> Tensor:
        return ir.TensorProtoTensor(
            onnx.TensorProto(data_type=self.dtype.value, dims=self.dims, raw_data=self.tobytes())
        )


class Derived(Streamed):
    """A function of other tensors. An `elementwise` one broadcasts them, so it works by rows."""

    def __init__(
        self,
        compute: Callable[..., Array],
        sources: Sequence[Tensor | None],
        dtype: ir.DataType,
        shape: Sequence[int],
        *,
        elementwise: bool = False,
    ) -> None:
        super().__init__(dtype, shape)
        self._compute = compute
        self._sources = sources
        self._elementwise = elementwise
        streamed = [source for source in sources if is_kind(source, Streamed)]
        self.cost = 1 + sum(source.cost for source in streamed)
        self.rereads = any(source.rereads for source in streamed)

    def _spans_rows(self, source: Tensor | None) -> bool:
        if source is None or not self._elementwise:
            return False
        return len(source.shape) == len(self.dims) and source.shape[0] == self.dims[0]

    @property
    def by_rows(self) -> bool:
        spanning = [source for source in self._sources if self._spans_rows(source)]
        return bool(spanning) and all(
            _by_rows(source) or source is None or source.nbytes <= BLOCK_BYTES
            for source in spanning
        )

    def rows(self, start: int, stop: int) -> Array:
        def part(source: Tensor | None) -> Array | None:
            if source is None:
                return None
            return _rows(source, start, stop) if self._spans_rows(source) else source.numpy()

        with np.errstate(all="ignore"):
            result = self._compute(*map(part, self._sources))
        return result if any(map(self._spans_rows, self._sources)) else result[start:stop]


class Transposed(Streamed):
    """A matrix turned over, gathered in strips so that neither it nor its source is held whole."""

    rereads = True

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.dtype, dims_of(source)[::-1])
        self.source = source
        self.cost = 1 + (source.cost if is_kind(source, Streamed) else 0)

    @property
    def by_rows(self) -> bool:
        return _by_rows(self.source)

    def rows(self, start: int, stop: int) -> Array:
        result = np.empty((stop - start, self.dims[1]), self.dtype.numpy())
        # Rows of a round length evict each other from the processor's cache, so a tile is padded.
        tile = np.empty((min(_TILE, self.dims[1]), stop - start + 16), result.dtype)[:, :-16]
        column = 0
        for block in blocks(self.source):
            for row in range(0, len(block), _TILE):
                count = min(_TILE, len(block) - row)
                tile[:count] = block[row : row + count, start:stop]
                result[:, column : column + count] = tile[:count].T
                column += count
        return result


def mapped(tensor: Tensor, function: Callable[[Array], Array]) -> Tensor:
    """`function` of each run of rows, where it gives a row for each row."""
    dims = dims_of(tensor)
    if not dims or tensor.nbytes < STREAMED_BYTES:
        return ir.Tensor(np.asarray(function(tensor.numpy()), order="C"))
    first = function(_rows(tensor, 0, 1))
    if first.shape[:1] != (1,):
        raise ValueError(f"map_blocks needs a row for each row, but one gave {list(first.shape)}")
    return _Mapped(tensor, function, ir.DataType.from_numpy(first.dtype), first.shape[1:])


class _Mapped(Streamed):
    def __init__(
        self,
        source: Tensor,
        function: Callable[[Array], Array],
        dtype: ir.DataType,
        row: Sequence[int],
    ) -> None:
        super().__init__(dtype, (dims_of(source)[0], *row))
        self._source, self._function = source, function
        if is_kind(source, Streamed):
            self.cost, self.rereads = 1 + source.cost, source.rereads

    @property
    def by_rows(self) -> bool:
        return _by_rows(self._source) or not is_kind(self._source, Streamed)

    def rows(self, start: int, stop: int) -> Array:
        source = self._source
        if not _by_rows(source):
            return self._function(source.numpy()[start:stop])
        # The result may be far smaller than its source, whose size then sets that of a block.
        step = _block_rows(source)
        edges = [(row, min(row + step, stop)) for row in range(start, stop, step)]
        return np.concatenate([self._function(_rows(source, *each)) for each in edges or [(0, 0)]])


def _block_rows(tensor: Tensor) -> int:
    rereads = is_kind(tensor, Streamed) and tensor.rereads
    return max(1, BLOCK_BYTES * (6 if rereads else 1) * dims_of(tensor)[0] // tensor.nbytes)


def dims_of(tensor: Tensor) -> tuple[int, ...]:
    if is_kind(tensor, Streamed):
        return tensor.dims
    return tuple(tensor.raw.dims if is_kind(tensor, ir.TensorProtoTensor) else tensor.shape.numpy())


def is_kind(tensor: object, kind: type[_T]) -> TypeGuard[_T]:
    """`isinstance`, which is slow for onnx-ir's tensors because they derive from a protocol."""
    return kind in type(tensor).__mro__


def _by_rows(tensor: Tensor | None) -> bool:
    return is_kind(tensor, Streamed) and tensor.by_rows


def _rows(tensor: Tensor, start: int, stop: int) -> Array:
    if is_kind(tensor, Streamed) and tensor.by_rows:
        return tensor.rows(start, stop)
    return tensor.numpy()[start:stop]


def head(tensor: Tensor) -> Array:
    """The first few elements."""
    if is_kind(tensor, Transposed) and tensor.dims[1] >= _HEAD:
        return _rows(tensor.source, 0, _HEAD)[:, 0]
    dims = dims_of(tensor)
    count = min(dims[0], -(_HEAD // -math.prod(dims[1:])))
    return _rows(tensor, 0, count).reshape(-1)[:_HEAD]


def blocks(tensor: Tensor) -> Iterator[Array]:
    """The tensor as consecutive runs of rows, each small if the tensor allows it."""
    if not (is_kind(tensor, Streamed) and tensor.by_rows and tensor.nbytes):
        yield tensor.numpy()
        return
    count, step = tensor.dims[0], _block_rows(tensor)
    for start in range(0, count, step):
        yield tensor.rows(start, min(start + step, count))


def chunks(tensor: Tensor) -> Iterator[bytes | memoryview]:
    """The tensor's bytes as ONNX stores them."""
    if is_kind(tensor, Stored):
        for start in range(0, tensor.nbytes, BLOCK_BYTES):
            length = min(BLOCK_BYTES, tensor.nbytes - start)
            yield tensor.source.read(tensor.offset + start, length)
    elif is_kind(tensor, Streamed) and tensor.dtype.bitwidth >= 8:
        for block in blocks(tensor):
            yield np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
    else:
        yield tensor.tobytes()
