"""One node under construction: what a recipe may ask for, and what the pattern leaves open."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._check.generation import Draft, Want, flattened
from passwright._check.instance import Shape, Tensor, Unbuildable
from passwright._rewrite.patterns import ANY, Call, Either, Literal, Named, Pattern, Variable
from passwright._shapes.facts import numbers

_T = TypeVar("_T")
_ANY_OPERATOR = (
    "Add",
    "Relu",
    "Mul",
    "Transpose",
    "Cast",
    "Reshape",
    "ReduceSum",
    "Concat",
    "MatMul",
)


class Site:
    def __init__(self, draft: Draft, call: Call, want: Want, outputs: int) -> None:
        self._draft, self._call = draft, call
        # Many rules want the nodes of one operator to agree, which they seldom would by chance.
        is_alike = draft.draws.pick("alike", (False, False, True))
        self._owner = call.operators if is_alike else call
        self.op, self.vocabulary = draft.op, draft.generator.vocabulary
        self.operator = self.pick("operator", call.operators or _ANY_OPERATOR)
        self.name = self.operator.rpartition("::")[2]
        self.shape, self.dtype = want.shape, want.dtype
        """What is wanted of the result."""
        self.fixed_outputs, self.outputs = call.max_outputs, call.max_outputs or outputs
        self.operands: dict[int, Tensor | None] = {}
        self.attrs: dict[str, Any] = {}
        self._patterns = list(call.inputs)

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        return None if "::" in self.operator else onnx.defs.get_schema(self.operator)

    @property
    def declared(self) -> Operator | None:
        versions = self._draft.workspace.operators.versions(*self.operator.rpartition("::")[::2])
        return versions[max(versions)] if versions else None

    def pick(self, key: Hashable, options: Sequence[_T]) -> _T:
        return self._draft.draws.pick((self._owner, key), options)

    def flag(self, key: Hashable) -> bool:
        return self.pick(key, (False, True))

    def sometimes(self, key: Hashable) -> bool:
        return self.pick(key, (False, False, True))

    def size(self, key: Hashable) -> int:
        return self._draft.size((self._owner, key))

    def new_shape(self, key: Hashable, rank: int) -> Shape:
        return self._draft.shape((self._call, key), rank)

    def of_rank(self, least: int, most: int = 8) -> Shape:
        """The wanted shape, or another if the operator cannot have that many axes."""
        if least <= len(self.shape) <= most:
            return self.shape
        return self.new_shape(
            "own",
            self.pick("own rank", [min(max(4, least), most), *range(least, min(most, 4) + 1)]),
        )

    def random(self, key: Hashable) -> np.random.Generator:
        return np.random.default_rng(self.pick(key, range(64)))

    def spread(self, least: int = 1) -> int:
        """For an operator with any number of inputs: give each `*name` some, and count them all."""
        spread: list[Pattern] = []
        for place, each in enumerate(self._patterns):
            is_many = isinstance(each, Variable) and each.many
            count = self.pick(
                (place, "count"), (2, 1, 3) if len(self._patterns) == 1 else (1, 0, 2)
            )
            spread += [Variable(ANY)] * count if is_many else [each]
        self._patterns = spread
        if len(spread) < least:
            raise Unbuildable("too few inputs")
        return len(spread)

    def pattern(self, index: int) -> Pattern | None:
        """Where `*name` stands for all further inputs, each of those is open."""
        for place, each in enumerate(self._patterns):
            if isinstance(each, Variable) and each.many:
                return Variable(ANY)
            if place == index:
                return each
        return None

    def is_open(self, index: int) -> bool:
        """Whether an operand is a new input or constant, which can have any shape."""
        pattern = self.pattern(index)
        is_new = isinstance(pattern, Variable) and pattern.name not in self._draft.bound
        return is_new or isinstance(pattern, Literal)

    def fixed(self, index: int) -> Tensor | None:
        """An operand that an earlier node has already."""
        pattern = self.pattern(index)
        return (
            self._draft.bound.get(pattern.name) if isinstance(pattern, Variable | Named) else None
        )

    def siblings(self, tensor: Tensor) -> list[Tensor | None]:
        """All the results of the node that gives this one."""
        results = self._draft.results.values()
        return next(([*each] for each in results if each[0].value is tensor.value), [])

    def literal(self, index: int) -> Any:
        """The numbers that the pattern, or an earlier node, has settled for an operand."""
        pattern, fixed = self.pattern(index), self.fixed(index)
        if isinstance(pattern, Either):
            pattern = self._draft.draws.pick((pattern, "option"), flattened(pattern.options))
        if fixed is not None and fixed.data is not None:
            return fixed.data.tolist()
        return pattern.value if isinstance(pattern, Literal) else None

    def optional(
        self, index: int, shape: Sequence[int], dtype: Any = None, **how: Any
    ) -> Tensor | None:
        """The keywords are the further fields of `Want`."""
        how.setdefault("is_optional", True)
        want = Want(tuple(shape), np.dtype(dtype or self.dtype), **how)
        pattern = self.pattern(index)
        found = None if pattern is None else self._draft.build(pattern, want, (self._call, index))
        self.operands[index] = found
        return found

    def operand(self, index: int, shape: Sequence[int], dtype: Any = None, **how: Any) -> Tensor:
        found = self.optional(index, shape, dtype, is_optional=False, **how)
        if found is None:
            raise Unbuildable(f"{self.operator} lacks an input")
        return found

    def free_input(self, shape: Shape, dtype: Any) -> Tensor:
        """An input of the model that is no operand, for a subgraph to read."""
        return self._draft.input(Want(shape, np.dtype(dtype)))

    def setting(
        self, index: int, data: Any, dtype: Any = np.int64, *, optional: bool = False
    ) -> Any:
        """An operand with these numbers. Returns those that it really has, or None."""
        found = self.optional(index, np.shape(data), dtype, data=data, is_optional=optional)
        return None if found is None or found.data is None else found.data.tolist()

    def attr(self, name: str, options: Sequence[Any]) -> Any:
        """Choose an attribute, as far as the pattern allows. None leaves it out."""
        pattern, bound = self._call.attributes.get(name), self._draft.bound
        if isinstance(pattern, Literal):
            value = list(pattern.value) if isinstance(pattern.value, tuple) else pattern.value
        elif pattern is not None and pattern.name in bound:
            value = bound[pattern.name]
        elif pattern is None and self._call.rest is None:
            value = None
        else:
            value = self.pick(("attribute", name), options)
            if pattern is not None and pattern.name != ANY:
                bound[pattern.name] = value
        self.attrs[name] = value
        return value

    def built(self) -> list[Tensor]:
        """The results of the node, once the recipe has chosen its operands and attributes."""
        literals = {n: p.value for n, p in self._call.attributes.items() if isinstance(p, Literal)}
        attrs = {
            name: value for name, value in (literals | self.attrs).items() if value is not None
        }
        operands = [self.operands.get(index) for index in range(max(self.operands, default=-1) + 1)]
        inputs = [each and each.value for each in operands]
        if self.schema is not None:
            count = max(self.outputs, self.schema.min_output)
            results = getattr(self.op, self.operator)(*inputs, outputs=count, **attrs)
        else:
            results = self.op.call(self.declared or self.operator, *inputs, **attrs)
        return list(map(self._described, results if isinstance(results, tuple) else [results]))

    def _described(self, value: ir.Value) -> Tensor:
        fact = self._draft.workspace.shapes[value]
        sizes = self.shape if fact.shape is None else fact.shape
        shape = tuple(size if isinstance(size, int) else 2 for size in sizes)
        content = numbers(fact.content)
        data = None if content is None else np.reshape(content, shape)
        return Tensor(value, shape, self.dtype if fact.dtype is None else fact.dtype.numpy(), data)
