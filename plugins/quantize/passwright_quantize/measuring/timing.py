"""How long each recipe takes: measured on this machine, or estimated from the arithmetic."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context
from passwright_quantize.families import Family
from passwright_quantize.forms import qdq
from passwright_quantize.forms.matrices import RoundedMatrix
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.layers import Convolution, Layer, Product
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.measuring.usage import Usage
from passwright_quantize.recipes import ROTATION_BLOCK, Recipe, stored_bytes

_SHORT_RUN = 80_000_000  # multiply-adds
_LEAST_ROWS, _MOST_COLUMNS = 32, 4096
_LEAST_ROUNDS, _MOST_ROUNDS = 6, 40
_SECONDS_FOR_EACH = 0.02
# For estimates, in multiply-adds of floats:
_INTEGER_KERNEL = {"uint8": 0.62, "blocks8": 1.3}  # the others take half
_PASS_OVER_ELEMENT = 8
_READING_A_BYTE = 3
_STARTING_A_NODE = 120_000
_ZERO_POINTS, _UNSIGNED = 1.03, 1.5  # how much longer such a kernel takes for each byte


@dataclasses.dataclass(frozen=True)
class Times:
    """As shares of the float model's time. The recipe None stands for float."""

    families: Mapping[Family, Mapping[Recipe | None, float]]
    conversion: float  # of one element between bytes and floats, at the edge of a Q/DQ region


def measured_times(
    model: ir.Model,
    context: Context,
    recipes: Mapping[Family, Sequence[Recipe]],
    statistics: Statistics,
    usage: Usage,
    run_seconds: float,
) -> Times:
    """Each layer runs alone. Layers of one structure and size are timed once."""
    bench = _Bench(model, context, statistics, usage)
    known: dict[Hashable, list[float]] = {}

    def seconds(layer: Layer, each: Sequence[Recipe]) -> list[float]:
        key = _structure(layer, usage), *each
        if key not in known:
            context.progress(f"timing recipes: {layer.name}")
            known[key] = bench.seconds(layer, each)
        return known[key]

    planes = [usage.shape(f.first.x) for f in recipes if isinstance(f.first, Convolution)]
    conversion = bench.conversion(max(planes, key=math.prod)) if planes else 0
    return _shares(recipes, usage, seconds, conversion, run_seconds)


def estimated_times(
    recipes: Mapping[Family, Sequence[Recipe]], usage: Usage, *, decoding: bool, rows: int | None
) -> Times:
    """In a step of `decoding`, reading the weights takes most of the time.

    `rows` stands for the number that each product has on the samples.
    """

    def work(layer: Layer, each: Sequence[Recipe]) -> list[float]:
        if isinstance(layer, Convolution):
            positions = math.prod(usage.shape(layer.output)) / layer.weight.shape[0]
            return [positions * layer.weight.size * (0.5 if r else 1) for r in [None, *each]]
        if not isinstance(layer, Product):
            return [0.0] * (len(each) + 1)
        count = (rows or math.prod(usage.shape(layer.x)[:-1])) - decoding
        return [count * _row(layer, r) + decoding * _first_row(layer, r) for r in [None, *each]]

    return _shares(recipes, usage, work, _PASS_OVER_ELEMENT, 1e-30)


def _shares(
    recipes: Mapping[Family, Sequence[Recipe]],
    usage: Usage,
    costs_of: Callable[[Layer, Sequence[Recipe]], Sequence[float]],
    conversion: float,
    least_total: float,
) -> Times:
    costs = {
        family: sum(n * np.array(costs_of(e, each)) for e, n in usage.runs(family.layers).items())
        for family, each in recipes.items()
    }
    total = max(least_total, sum(np.ravel(each)[0] for each in costs.values()))
    shares = {f: dict(zip([None, *recipes[f]], np.ravel(costs[f] / total).tolist())) for f in costs}
    return Times(shares, conversion / total)


def _first_row(layer: Product, recipe: Recipe | None) -> float:
    reading = _READING_A_BYTE * stored_bytes(layer, recipe)
    if recipe is None:
        return reading
    balancing = recipe.balanced * (layer.head is None) * (1 if recipe.block_bits else 2)
    nodes = balancing + 3 * recipe.rotated + 6 * recipe.rows + (not recipe.block_bits)
    slowdown = _UNSIGNED if recipe.kernel == "uint8" else _ZERO_POINTS if recipe.zeros else 1
    return reading * slowdown + _STARTING_A_NODE * nodes


def _row(layer: Product, recipe: Recipe | None) -> float:
    if recipe is None:
        return layer.weight.size
    passes = 2 * (recipe.balanced and layer.head is None) + 3 * recipe.rows + recipe.rotated
    around = layer.depth * (passes * _PASS_OVER_ELEMENT + recipe.rotated * ROTATION_BLOCK)
    around += layer.width * _PASS_OVER_ELEMENT * recipe.rows + recipe.balanced
    return layer.weight.size * _INTEGER_KERNEL.get(recipe.kernel, 0.5) + around


def _structure(layer: Layer, usage: Usage) -> Hashable:
    if isinstance(layer, Product):
        return layer.depth, layer.width, layer.head is None, usage.shape(layer.x)
    attributes = [(name, str(attr.value)) for name, attr in layer.node.attributes.items()]
    operators = [node.op_type for node in layer.nodes]
    return layer.weight.shape, *operators, *attributes, *map(usage.shape, layer.inputs)


class _Bench:
    def __init__(
        self, model: ir.Model, context: Context, statistics: Statistics, usage: Usage
    ) -> None:
        self._model, self._context = model, context
        self._statistics, self._usage = statistics, usage

    def seconds(self, layer: Layer, recipes: Sequence[Recipe]) -> list[float]:
        """Of the float layer, and then of each recipe."""
        if isinstance(layer, Product):
            return self._product(layer, recipes)
        if isinstance(layer, Convolution):
            return self._time([self._convolution(layer, each) for each in [None, *recipes]])
        return [0.0] * (len(recipes) + 1)

    def conversion(self, shape: Sequence[int]) -> float:
        """Quantized convolutions have their channels last, so the edge is also transposed."""

        def write(op: Builder, planes: ir.Value) -> Any:
            moved = op.Transpose(planes, perm=[0, *range(2, len(shape)), 1])
            return op.QuantizeLinear(moved, np.float32(1), np.uint8(0))

        return self._time([self._alone(write, {ir.Value(): shape})])[0] / max(math.prod(shape), 1)

    def _product(self, layer: Product, recipes: Sequence[Recipe]) -> list[float]:
        """A part of a large product stands for all of it, since short runs are timed best."""
        *leading, depth = self._usage.shape(layer.x)
        matrix = np.ascontiguousarray(layer.matrix()[:, :_MOST_COLUMNS])
        all_rows = max(math.prod(leading), 1)
        rows = min(all_rows, max(_SHORT_RUN // matrix.size, _LEAST_ROWS))
        inputs = {layer.x: [*[1] * len(leading[1:]), rows, depth] if leading else [depth]}

        def write(recipe: Recipe | None, op: Builder, x: ir.Value) -> Any:
            if recipe is None:
                return op.MatMul(x, matrix)
            rounded = RoundedMatrix(recipe, self._statistics.numbers(layer, recipe), matrix)
            return QuantizedProduct(layer, rounded, signed=False).write_for_timing(op)

        models = [self._alone(functools.partial(write, each), inputs) for each in [None, *recipes]]
        factor = all_rows * layer.weight.size / (rows * matrix.size)
        return [factor * seconds for seconds in self._time(models)]

    def _convolution(self, layer: Convolution, recipe: Recipe | None) -> ir.Model:
        """A quantized one takes and gives bytes, as it does inside a Q/DQ region."""
        inputs = {value: self._usage.shape(value) for value in layer.inputs}

        def floats(op: Builder, *_: ir.Value) -> ir.Value:
            results: dict[ir.Value | None, ir.Value] = {}
            for node in layer.nodes:
                results[node.outputs[0]] = op.remake(
                    node, *(results.get(v, v) for v in node.inputs)
                )
            return results[layer.output]

        def integers(op: Builder, *given: ir.Value) -> Any:
            assert recipe is not None
            scale, numbers = np.float32(0.1), self._statistics.numbers(layer, recipe)
            planes = [(op.DequantizeLinear(each, scale, np.uint8(0)), scale) for each in given]
            result = qdq.convolution(layer, numbers, False)(op, dict(zip(inputs, planes)))
            return result.producer().inputs[0]  # type: ignore[union-attr]

        return (
            self._alone(integers, inputs, ir.DataType.UINT8)
            if recipe
            else self._alone(floats, inputs)
        )

    def _alone(
        self,
        write: Callable[..., ir.Value],
        inputs: Mapping[ir.Value, Sequence[int]],
        dtype: ir.DataType = ir.DataType.FLOAT,
    ) -> ir.Model:
        """A model of just `write(op, *inputs)`, whose inputs stand for these values."""
        graph = ir.Graph(
            [], [], nodes=[], opset_imports={**self._model.opset_imports}, name="layer"
        )
        edit = self._context.edit(ir.Model(graph, ir_version=self._model.ir_version))
        given = [edit.add_input("x", dtype, shape, value) for value, shape in inputs.items()]
        with edit.at_end() as op:
            result = write(op, *given)
        edit.keep_outputs([edit.watch(result)])
        return edit.model

    def _time(self, models: Sequence[ir.Model]) -> list[float]:
        """They take turns, and the best run of each is the one that was not disturbed."""
        with contextlib.ExitStack() as stack:
            sessions = [stack.enter_context(self._context.load(m, threads=1)) for m in models]
            feeds = [_filler(each.graph) for each in models]
            rounds: list[list[float]] = []
            while len(rounds) < _LEAST_ROUNDS or (
                len(rounds) < _MOST_ROUNDS and np.sum(rounds) < _SECONDS_FOR_EACH * len(models)
            ):
                rounds.append([session.time(feed) for session, feed in zip(sessions, feeds)])
        return [min(each) for each in zip(*rounds)]


def _filler(graph: ir.Graph) -> dict[str, Any]:
    """Inputs for timing alone, which does not depend on their values."""
    return {
        value.name or "": np.ones(value.shape.numpy(), value.dtype.numpy())
        for value in graph.inputs
        if value.shape is not None and value.dtype is not None
    }
