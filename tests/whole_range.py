"""Comparing two models in onnxruntime at the ends of their inputs' types."""

import itertools
import re

import numpy as np
import onnx
import onnx_ir as ir

from support import session

DYNAMIC_SIZE = 6
# ONNX leaves open what these make of a NaN, and onnxruntime gives some number.
LOSES_NAN = re.compile("Max|Min|Hardmax|Quantize|QLinear|LSTM|GRU")


def extremes(dtype):
    """The numbers at which arithmetic in this type is most likely to go wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        whole = 2.0**limits.nmant
        sizes = [0, limits.smallest_subnormal, limits.smallest_normal / 4, limits.smallest_normal]
        sizes += [0.3, 0.5, np.nextafter(dtype.type(0.5), 0), 1, 1.5, 2.5, 3, 20, 100, 1000]
        sizes += [whole - 0.5, whole + 1, 2 * whole + 2, limits.max / 3, limits.max, np.inf]
        return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)
    limits = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 2**24 + 1, 2**31, 2**53 + 1, limits.max - 1, limits.max]
    numbers = {limits.min, *sizes, *(-size for size in sizes)}
    return np.array(sorted(n for n in numbers if limits.min <= n <= limits.max), dtype)


def _size(dim):
    """A name such as D5 says which size suits the model."""
    return int(dim.dim_param[1:]) if re.fullmatch(r"D\d+", dim.dim_param) else DYNAMIC_SIZE


def _inputs(model):
    for each in model.graph.input:
        tensor = each.type.tensor_type
        sizes = [d.dim_value if d.HasField("dim_value") else _size(d) for d in tensor.shape.dim]
        yield each.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), sizes


def all_combinations(model):
    """One feed for an elementwise model on vectors: each extreme with each other."""
    names, dtypes, _ = zip(*_inputs(model))
    grids = np.meshgrid(*map(extremes, dtypes))
    return {name: grid.reshape(-1) for name, grid in zip(names, grids)}


def planted_feeds(model, only_in=None):
    """Ordinary feeds, each with one extreme in one input. Integers also fill the whole input."""
    random, inputs = np.random.default_rng(0), list(_inputs(model))

    def ordinary(dtype, sizes):
        is_float = dtype.kind == "f"
        return np.array(
            random.normal(size=sizes) if is_float else random.integers(2, size=sizes), dtype
        )

    for name, dtype, _ in inputs:
        if only_in not in (None, name):
            continue
        numbers = extremes(dtype)
        if dtype.kind == "f":  # sums of the very largest overflow in one order and not in another
            tiny, large = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max ** 0.4
            numbers = [np.nan, np.inf, -np.inf, 0, tiny, large, -large, 100]
        for number, fills in itertools.product(numbers, {False, dtype.kind != "f"}):
            feed = {each: ordinary(*rest) for each, *rest in inputs}
            if feed[name].size:
                feed[name].flat[slice(None) if fills else random.integers(feed[name].size)] = number
                yield number, feed


def _as_proto(model):
    return ir.to_proto(model) if isinstance(model, ir.Model) else model


def check_planted(source, result, *, only_finite=False):
    """Wherever the source gives a finite number, the result must give it too."""
    source = _as_proto(source)
    before, after = session(source), session(result)
    names = " ".join(node.op_type for node in source.graph.node)
    # onnxruntime puts a grid point that is extremely far out just anywhere.
    only_in = source.graph.input[0].name if "GridSample" in names else None
    only_finite |= "Attention" in names  # whose definition adds the mask to infinite scores
    only_finite |= "DynamicQuantizeLinear" in names  # an infinite range has no codes
    compared = 0
    for number, feed in planted_feeds(source, only_in):
        if LOSES_NAN.search(names) and np.isnan(number):
            continue
        if only_finite and not np.isfinite(number):
            continue
        try:
            expected = before.run(None, feed)
        except Exception:  # such as for an index that is out of range
            continue
        for want, got in zip(expected, after.run(None, feed), strict=True):
            assert (want.dtype, want.shape) == (got.dtype, got.shape)
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, err_msg=f"with {number} planted")
                continue
            # onnxruntime's pools give the least number for -inf.
            kept = np.abs(want) < np.finfo(want.dtype).max
            relative = max(2e-4, 4 * float(np.finfo(want.dtype).eps))
            atol = relative * float(np.abs(want[kept]).max(initial=1))
            np.testing.assert_allclose(
                got[kept], want[kept], 0, atol, err_msg=f"with {number} planted"
            )
        compared += 1
    assert compared or not source.graph.input


def check_elementwise(source, result, expected=None):
    """Each element must agree by itself, with infinities and NaN in the same places."""
    feed = all_combinations(source)
    [want] = session(source).run(None, feed) if expected is None else [expected(*feed.values())]
    [got] = session(result).run(None, feed)
    if want.dtype.kind == "f":
        limits = np.finfo(got.dtype)
        # The floor allows for results like Exp(x) - 1, whose last digits cancel.
        tolerance = max(2e-5, 4 * float(limits.eps))
        is_right = np.isclose(got, want, tolerance, max(2e-7, float(limits.eps)), equal_nan=True)
    else:
        is_right = got == want
    rows = list(zip(*(x[~is_right].tolist() for x in (*feed.values(), want, got))))
    assert not rows, f"inputs, expected, found: {rows[:6]} of {len(rows)}"
