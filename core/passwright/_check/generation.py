"""Building a model that a rule's pattern matches.

The walk goes from the result to the inputs. Each operator's recipe is told which shape and type
are wanted of it, asks for its operands, and fits its attributes to those that it really gets.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._check.draws import Draws
from passwright._check.instance import DType, Input, Instance, Shape, Tensor, Unbuildable, as_type
from passwright._check.vocabulary import Vocabulary
from passwright._ir.const import Const
from passwright._rewrite import patterns
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.patterns import ANY, Call, Either, Literal, Named, Pattern, Variable
from passwright._rewrite.replacement import Replacement
from passwright._rewrite.rules import CompiledRule
from passwright._shapes.dims import Undecided
from passwright._support.errors import Refusal

NodeMaker = Callable[["Draft", Call, "Want", int], list[Tensor]]  # with the least of results

OPSETS = (18, 21, 13, 23, 17, 20, 11, 24, 18, 14, 10, 9)
_TYPES = [
    *["float32"] * 9,
    "int64",
    "int32",
    "float16",
    "float64",
    "int64",
    "uint8",
    "int8",
    "bool",
]
SIZES = (2, 3, 1, 4, 2, 5, 3, 8, 6, 4)
EQUAL_SIZES = "equal sizes"  # the key of a choice; they hide a wrong order of axes from the engine
_SPECIAL = (1, 0, 2, -1, 0.5, 1, 0, 3, -2, 0.25, 6, 1e-5, -0.3)
_EXTREMES = (math.inf, -math.inf, float(np.finfo(np.float32).min))
_MOST_ELEMENTS = 20_000


class Want(NamedTuple):
    """What an operand should be. Only a new input or constant is sure to be so."""

    shape: Shape
    dtype: DType
    data: Any = None  # the only numbers that would be valid, such as a Reshape's sizes
    is_optional: bool = False
    is_weight: bool = False  # mostly a constant
    is_positive: bool = False
    is_bound: bool = False  # it may be extreme, since no arithmetic is done with it


class _Unfolded(Builder):
    def _folded(self, node: ir.Node) -> None:
        return None


@dataclasses.dataclass
class Generator:
    """What stays the same for all models of one rule."""

    rule: CompiledRule
    vocabulary: Vocabulary
    operators: Sequence[Operator]
    make_node: NodeMaker

    def instance(self, draws: Draws) -> Instance:
        try:
            return Draft(self, draws).finished()
        except (Refusal, Undecided, LookupError, ValueError, TypeError, ArithmeticError) as error:
            # A recipe may meet an operand that the pattern has made unfit for it.
            raise Unbuildable(str(error)) from error


class Draft:
    def __init__(self, generator: Generator, draws: Draws) -> None:
        self.generator, self.draws, self.rule = generator, draws, generator.rule
        graph = ir.Graph(
            [], [], nodes=[], name="g", opset_imports={"": draws.pick("opset", OPSETS)}
        )
        self.model = ir.Model(graph, ir_version=10)
        self.workspace = open_workspace(self.model, generator.operators)
        self.replacement = Replacement(self.workspace, graph)
        self.op = _Unfolded(self.replacement)
        self.bound: dict[str, Any] = {}
        self.results: dict[Call, list[Tensor]] = {}
        self.inputs: list[Input] = []
        self.thresholds: list[float] = []
        self._producers: dict[Hashable, patterns.Output] = {}

    def finished(self) -> Instance:
        draws, graph = self.draws, self.model.graph
        dtype = np.dtype(draws.pick("type", _TYPES))
        want = Want(self.shape("shape", draws.pick("rank", (2, 3, 4, 1, 4, 2, 3, 4, 0, 5))), dtype)
        with self.workspace.activated():
            roots = [self.build(each, want, "root") for each in self.rule.results]
        self.workspace.editor.insert(graph, self.replacement.nodes)
        graph.opset_imports.update(self.replacement.imports)
        outputs = [root.value for root in roots if root]
        for node in dict.fromkeys(filter(None, (value.producer() for value in outputs))):
            outputs += [value for value in node.outputs if not value.uses()]
        graph.outputs.extend(dict.fromkeys(outputs))  # their types are declared once they have run
        self._free_sizes()
        return Instance(self.model, self.inputs, self.thresholds)

    def _free_sizes(self) -> None:
        """Axes of one size get one name, so that they stay equal."""
        way = self.draws.pick("dynamic", ("none", "none", "first", "one", "all"))
        free = [tensor for tensor, _ in self.inputs if tensor.data is None and tensor.shape]
        if way == "none" or not free:
            return
        size = self.draws.pick("dynamic size", free[0].shape if way == "one" else free[0].shape[:1])
        for value, shape, *_ in free:
            is_free = [
                way == "all" or (n == size and (way == "one" or not i)) for i, n in enumerate(shape)
            ]
            value.shape = ir.Shape([f"N{n}" if f else n for n, f in zip(shape, is_free)])

    def shape(self, key: Hashable, rank: int) -> Shape:
        is_cube = self.draws.pick((key, "cube"), (False, False, True))
        return tuple(self.size((key, 0 if is_cube else axis)) for axis in range(rank))

    def size(self, key: Hashable) -> int:
        is_equal = self.draws.pick(EQUAL_SIZES, (False, True, False, False, False))
        return SIZES[0] if is_equal else self.draws.pick(key, SIZES)

    def build(self, pattern: Pattern, want: Want, key: Hashable) -> Tensor | None:
        match pattern:
            case Variable(name) | Named(name) if name in self.bound:
                found: Tensor | None = self.bound[name]
                return found
            case Variable(name):
                found = self._leaf(name, want, key if name == ANY else name)
            case Named(name, inner):
                found = self.build(inner, want, key)
            case Either(options):
                return self.build(
                    self.draws.pick((pattern, "option"), flattened(options)), want, key
                )
            case Literal(value):
                return None if value is None else self.constant(as_type(value, want.dtype))
            case patterns.Output(call, index):
                if call not in self.results:
                    self.results[call] = self.generator.make_node(self, call, want, index + 1)
                return self.results[call][index]
        if name != ANY:
            self.bound[name] = found
        return found

    def _leaf(self, name: str, want: Want, key: Hashable) -> Tensor | None:
        """An operand about which the pattern says nothing."""
        pick = self.draws.pick
        kind, may_be_absent = self.rule.parameters.get(name, (ir.Value, name == ANY))
        if want.is_optional and may_be_absent and not pick((key, "present"), (False, True, True)):
            return None
        _need_small(want.shape)
        if kind in (int, float) and math.prod(want.shape) != 1:
            want = want._replace(shape=(), data=None)
        if kind in (Const, int, float, list):
            return self.constant(self._filled(want, key))
        sources = ["input"] * 5 + ["constant"]
        if want.data is not None:
            sources = ["constant"] * 3 + ["input"]
        elif want.is_weight:
            sources = ["input"] + ["constant"] * 3
        source = pick((key, "source"), (*sources, "node"))
        if source == "node" and (made := self._from_node(want, key)):
            return made
        if source == "constant":
            return self.constant(self._filled(want, key))
        return self.input(want)

    def _from_node(self, want: Want, key: Hashable) -> Tensor | None:
        """A rule may look beyond its match, at operators that its code names."""
        if want.data is not None:
            sizes = np.asarray(want.data)
            is_shape = sizes.ndim == 1 and sizes.dtype.kind == "i" and bool((sizes > 0).all())
            return self._sizes_of_input(tuple(sizes.tolist()), key) if is_shape else None
        names = self.generator.vocabulary.operators
        if not names or len(self._producers) > 1:
            return None
        name = self.draws.pick((key, "producer"), names)
        call = _open_call(name, key)
        self._producers[key] = patterns.Output(call)
        return self.build(self._producers[key], want, key)

    def _sizes_of_input(self, sizes: Shape, key: Hashable) -> Tensor:
        """Sizes that are computed, as exporters write them: the first is read from an input."""
        like = next(
            (t for t, _ in self.inputs if t.shape[:1] == sizes[:1] and t.data is None), None
        )
        like = like or self.input(Want(sizes, np.dtype(np.float32)))
        listed = self.op.Shape(like.value)
        if like.shape != sizes or self.draws.pick((key, "joined"), (False, True)):
            listed = self.op.Concat(self.op.Slice(listed, [0], [1]), list(sizes[1:]), axis=0)
        return Tensor(listed, (len(sizes),), np.dtype(np.int64), np.array(sizes))

    def _filled(self, want: Want, key: Hashable) -> Any:
        if want.data is not None:
            return as_type(want.data, want.dtype)
        is_single = math.prod(want.shape) == 1
        if self.draws.pick(
            (key, "uniform"), (True, True, False) if is_single else (False, False, True)
        ):
            pool = [*_SPECIAL, *self.generator.vocabulary.numbers, *_EXTREMES * want.is_bound]
            data = np.full(want.shape, float(self.draws.pick((key, "fill"), pool)))
        else:
            rng = np.random.default_rng(
                [self.draws.number((key, "seed"), 64), len(self.thresholds)]
            )
            data = (
                np.round(rng.standard_normal(want.shape) * (4 if want.dtype.kind == "f" else 16))
                / 4
            )
        if want.is_positive:
            data = np.where(np.isfinite(data) & (data != 0), np.clip(np.abs(data), 1e-3, 1e3), 1)
        return as_type(data > 0 if want.dtype.kind == "b" else data, want.dtype)

    def constant(self, data: Any) -> Tensor:
        first = data.ravel()[:2].tolist() if data.dtype.kind in "iuf" else []
        self.thresholds += [number for number in first if abs(number) <= 100] or [0]
        return Tensor(self.op.constant(data), data.shape, data.dtype, data)

    def input(self, want: Want) -> Tensor:
        _need_small(want.shape)
        value = ir.val(f"x{len(self.inputs) or ''}", ir.DataType.from_numpy(want.dtype), want.shape)
        self.model.graph.inputs.append(value)
        data = None if want.data is None else as_type(want.data, want.dtype)
        self.inputs.append(Input(Tensor(value, want.shape, want.dtype, data), want.is_positive))
        return self.inputs[-1].tensor


def _need_small(shape: Shape) -> None:
    if math.prod(max(abs(size), 1) for size in shape) > _MOST_ELEMENTS:
        raise Unbuildable("a tensor is too large")


def flattened(options: Sequence[Pattern]) -> list[Pattern]:
    return [
        each for o in options for each in (flattened(o.options) if isinstance(o, Either) else [o])
    ]


@functools.cache
def _open_call(operator: str, key: Hashable) -> Call:
    """The same object for each `key`, since choices have it in their own keys."""
    return Call((operator,), (Variable(ANY, many=True),), {}, ANY)
