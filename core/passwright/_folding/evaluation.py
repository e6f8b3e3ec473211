"""The results of a node whose inputs are constant. Large ones are computed when they are read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from passwright._folding import kernels, reference
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.const import Const
from passwright._shapes.facts import Fact, numbers
from passwright._tensors.lazy import Array, Derived, Stored, Streamed, Tensor, Transposed, is_kind

# In a folded value's `meta`: the names that it came from. The key is onnxscript's, for its users.
FOLDED_FROM_KEY = "pkg.onnxscript.optimizer.folded_from"

_EAGER_BYTES = 4096
MAX_HELD_BYTES = 32 << 20  # of a node that must be computed now, because it might decline
_MAX_COST = 24  # of a chain of deferred computations
# These cannot fail or decline on floats once their shapes are known, so they can wait.
_DEFERRED = kernels.RESHAPES | {"Transpose", "Concat", "Slice", "Split", "Cast", "CastLike"}
_DEFERRED_ON_FLOATS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Min", "Max", "Round", "Floor", "Ceil"}
)
_CHECKED_BY_BLOCKS = frozenset({"Cast", "Clip"})  # they decline for some values of the first input
_SIZED_BY_DATA = frozenset({"NonZero", "Compress", "Range"})


def _is_plain(dtype: np.dtype[np.generic]) -> bool:
    return (dtype.kind in "biuf" and "float8" not in dtype.name) or dtype.name == "bfloat16"


def evaluate(
    form: CanonicalOp, inputs: Sequence[Const | None], facts: Sequence[Fact], max_bytes: int
) -> list[Tensor] | None:
    """None if the node is not one to fold, or its results would take more than `max_bytes`."""
    op = form.op
    if not (op in kernels.KERNELS or op in kernels.SHAPED or reference.knows(form)):
        return None
    given = [const for const in inputs if const is not None]
    dtypes = [fact.dtype for fact in facts if fact.dtype is not None]
    if len(dtypes) < len(facts) or not all(_is_plain(dtype.numpy()) for dtype in dtypes):
        return None
    if not all(_is_plain(const.dtype) for const in given):
        return None
    shapes = [shape for fact in facts if (shape := numbers(fact.shape)) is not None]
    if len(shapes) < len(facts) and op not in _SIZED_BY_DATA:
        return None
    size = sum(math.prod(shape) * dtype.numpy().itemsize for shape, dtype in zip(shapes, dtypes))
    if size > max_bytes:
        return None
    if op in kernels.RESHAPES and math.prod(shapes[0]) != given[0].size:
        return None
    is_unchanged = given and (dtypes[:1], shapes[:1]) == ([given[0].tensor.dtype], [given[0].shape])
    if is_unchanged and (op in kernels.RESHAPES or op == "Cast"):
        return [given[0].tensor]

    def compute(*arrays: Array | None) -> list[Array]:
        with np.errstate(all="ignore"):
            if op in kernels.SHAPED:
                results = kernels.run_shaped(form, np.asarray(arrays[0]), shapes)
            elif op in kernels.KERNELS:
                results = [kernels.KERNELS[op](form, *arrays)]
            else:
                results = reference.run(form, arrays)
            return [np.asarray(r).astype(t.numpy(), copy=False) for r, t in zip(results, dtypes)]

    tensors = [None if const is None else const.tensor for const in inputs]
    held = size + sum(const.nbytes for const in given)
    cost = sum(tensor.cost for tensor in tensors if is_kind(tensor, Streamed))
    has_rows = all(shapes)  # a deferred tensor is computed by rows
    is_worth_waiting = held > _EAGER_BYTES and cost < _MAX_COST and has_rows
    if is_worth_waiting and (
        _can_wait(op, given, dtypes)
        or (op in _CHECKED_BY_BLOCKS and held > MAX_HELD_BYTES and _accepts(compute, inputs))
    ):
        if op in kernels.RESHAPES and is_kind(stored := given[0].tensor, Stored):
            return [Stored(stored.source, stored.offset, stored.dtype, shapes[0])]
        if op == "Transpose" and len(shapes[0]) == 2 and form.attr("perm") != [0, 1]:
            return [Transposed(given[0].tensor)]
        elementwise = op in _DEFERRED_ON_FLOATS or op in _CHECKED_BY_BLOCKS
        return [
            Derived(lambda *a, i=i: compute(*a)[i], tensors, dtype, shape, elementwise=elementwise)
            for i, (dtype, shape) in enumerate(zip(dtypes, shapes))
        ]
    if held > MAX_HELD_BYTES:
        return None
    try:
        arrays = compute(*(None if const is None else const.numpy() for const in inputs))
    except (kernels.Declined, ValueError, LookupError, TypeError, ArithmeticError):
        return None  # a node that cannot run is the runtime's to report
    if len(arrays) != len(facts) or any(a.shape != shape for a, shape in zip(arrays, shapes)):
        return None
    if sum(array.nbytes for array in arrays) > max_bytes:
        return None
    return [ir.Tensor(np.array(array, order="C"), dtype) for array, dtype in zip(arrays, dtypes)]


def _accepts(compute: Callable[..., object], inputs: Sequence[Const | None]) -> bool:
    first, *others = inputs
    settings = [None if const is None else const.numpy() for const in others]
    try:
        for block in first.blocks() if first else ():
            compute(block, *settings)
    except (kernels.Declined, ValueError):
        return False
    return True


def _can_wait(op: str, inputs: Sequence[Const], dtypes: Sequence[ir.DataType]) -> bool:
    if op in ("Cast", "CastLike"):
        return dtypes[0].is_floating_point() or inputs[0].dtype.kind in "biu"
    return op in _DEFERRED or (op in _DEFERRED_ON_FLOATS and dtypes[0].is_floating_point())
