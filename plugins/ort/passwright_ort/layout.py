"""Between `[batch, heads, sequence, features]` and the kernels' `[batch, sequence, hidden]`.

The `simplify` stage cancels these against the model's own Reshapes and Transposes.
"""

import numpy as np

from passwright import Builder, Value, dtype, need, shape

_SWAP = [0, 2, 1, 3]


def need_single(x: Value) -> None:
    need(dtype(x) == np.float32, "the kernel takes only single precision")


def fixed_size(x: Value, axis: int) -> int:
    size = shape(x)[axis]
    need(isinstance(size, int) and size > 0, "a number of heads or features is not fixed")
    assert isinstance(size, int)
    return size


def was_split(x: Value) -> bool:
    """Whether the heads can be merged without one more Transpose."""
    node = x.producer()
    return shape(x)[1] == 1 or (node is not None and node.op_type == "Transpose")


def merged(op: Builder, x: Value) -> Value:
    return op.Reshape(op.Transpose(x, perm=_SWAP), [0, 0, fixed_size(x, 1) * fixed_size(x, 3)])


def split(op: Builder, x: Value, heads: int) -> Value:
    return op.Transpose(op.Reshape(x, [0, 0, heads, fixed_size(x, 2) // heads]), perm=_SWAP)


def repeated(op: Builder, x: Value, heads: int) -> Value:
    """Keys or values with one head for each head of the queries."""
    shared = fixed_size(x, 1)
    owners = [head * shared // heads for head in range(heads)]
    return x if shared == heads else op.Gather(x, owners, axis=1)
