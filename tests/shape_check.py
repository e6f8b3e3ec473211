"""Holds every inferred fact against what onnxruntime really computes."""

import math

import numpy as np
import onnx
import onnx_ir as ir

from passwright._io import protos
from passwright._rewrite.body_inference import open_workspace
from passwright._shapes import dims
from support import session


def evaluate(dim, symbols):
    """Raises KeyError for a symbol that has not been seen by itself yet."""
    if isinstance(dim, int):
        return dim

    def of(atom):
        if isinstance(atom, dims.Symbol):
            return symbols[atom]
        args = [evaluate(arg, symbols) for arg in atom.args]
        if atom.kind == "broadcast":
            return next((size for size in args if size != 1), 1)
        return (
            args[0] // args[1]
            if atom.kind == "floordiv"
            else {"min": min, "max": max}[atom.kind](args)
        )

    return sum(k * math.prod(of(a) ** p for a, p in term) for term, k in dim.terms.items())


def check_facts(model, feeds):
    """Returns how many sizes and elements were compared, on the feeds that the model takes."""
    shapes = open_workspace(model).shapes
    inner = [v for node in model.graph for v in node.outputs if v.name and shapes[v].dtype]
    inner = [v for v in inner if v.producer().op_type != "Constant"]
    exposed = protos.to_proto(model)
    outputs = {value.name for value in exposed.graph.output}
    exposed.graph.output.extend(
        onnx.ValueInfoProto(name=v.name) for v in inner if v.name not in outputs
    )
    runner, compared = session(exposed), 0
    for feed in feeds:
        try:
            results = runner.run([value.name for value in inner], feed)
        except Exception:
            continue
        given = [(value, feed[value.name]) for value in model.graph.inputs if value.name in feed]
        symbols = {}
        for value, array in [*given, *zip(inner, results)]:
            compared += _check(value, shapes[value], array, symbols)
    return compared


def _check(value, fact, array, symbols):
    where = f"{value.name} = {value.producer()}: {fact}, but {array.dtype}{array.shape}"
    assert fact.dtype == ir.DataType.from_numpy(array.dtype), where
    if fact.span is not None and array.size:
        assert fact.span[0] <= array.min() and array.max() <= fact.span[1], where
    if fact.shape is None:
        return 0
    assert len(fact.shape) == array.ndim, where
    pairs = [*zip(fact.shape, array.shape), *zip(fact.content or (), map(int, np.ravel(array)))]
    for dim, real in pairs:
        low, high = dims.bounds(dim)
        assert low <= real <= high, where
        if isinstance(atom := dims.atom_of(dim), dims.Symbol):
            symbols.setdefault(atom, real)
        try:
            assert evaluate(dim, symbols) == real, where
        except KeyError:
            assert symbols.setdefault(dim, real) == real, where
    return len(pairs)
