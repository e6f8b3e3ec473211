"""Groups: standard nodes that a device runs together, though perhaps not one by one."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._rewrite import patterns
from passwright._rewrite.matching import Matcher
from passwright._rewrite.queries import attr, const, dtype, fact, inputs, need
from passwright._rewrite.rules import CompiledRule
from passwright._run.legality import ask
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._support.errors import Refusal, UsageError

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_WITH_FLOAT_PARAMETERS = ("Clip", "Pad", "Resize")  # only their first input is data
_FLOAT_COST = 4.0


class Group:
    """Make one with `@group`, and list it in a target's `runs`."""

    def __init__(self, pattern: str, conditions: Callable[..., object]) -> None:
        def as_rule(op: None, **arguments: Any) -> None:
            ask(conditions, **arguments)

        builder = inspect.Parameter("op", inspect.Parameter.POSITIONAL_ONLY)
        own = inspect.signature(conditions).parameters.values()
        as_rule.__dict__["__signature__"] = inspect.Signature([builder, *own])
        as_rule.__annotations__ = inspect.get_annotations(conditions, eval_str=True)
        self.name = as_rule.__name__ = conditions.__name__
        self._rule = CompiledRule(pattern, as_rule)
        if len(self._rule.results) != 1:
            raise UsageError(f"group {self.name}: its pattern must have one result")
        self.operators = frozenset(_named(self._rule.results[0]))

    def members(self, node: ir.Node) -> Sequence[ir.Node]:
        """The nodes of a whole match that holds `node`; or it refuses."""
        workspace = Workspace.active()
        refusal: Exception = Refusal(f"{node.op_type} runs only in the group {self.name}")
        for root in _downstream(node, self._rule.size):
            for match in Matcher(workspace, self._rule, explaining=False).matches(root):
                if node in match.nodes:
                    try:
                        match.check_users(workspace.editor)
                        self._rule.function(None, **match.arguments(workspace.editor))
                    except (Refusal, Undecided) as error:
                        refusal = error
                    else:
                        return list(dict.fromkeys(match.nodes))
        raise refusal


def group(pattern: str, /) -> Callable[[Callable[..., object]], Group]:
    """Declare nodes that a device runs together, over a function that states the conditions.

    Unlike those of a kernel, the nodes stay as they are. They are legal while the match is whole,
    and nothing else reads its inner values. The function's parameters are names in the pattern.
    """
    if not isinstance(pattern, str):
        raise UsageError('@group takes a pattern, as in @group("Mul(x, Sigmoid(x))")')
    return lambda conditions: Group(pattern, conditions)


def _named(pattern: patterns.Pattern) -> Iterator[str]:
    match pattern:
        case patterns.Named(_, inner):
            yield from _named(inner)
        case patterns.Either(options):
            yield from (name for option in options for name in _named(option))
        case patterns.Output(call):
            if not call.operators:
                raise UsageError("a group's pattern names each of its operators")
            yield from call.operators
            yield from (name for each in call.inputs for name in _named(each))


def _downstream(node: ir.Node, count: int) -> list[ir.Node]:
    """The nodes that a path of at most `count` nodes from `node` can end at."""
    found, level = {node: None}, [node]
    for _ in range(count - 1):
        level = [user for each in level for user in each.successors() if user not in found]
        found |= dict.fromkeys(level)
    return list(found)


@dataclasses.dataclass(frozen=True)
class QDQ:
    """Operators that a device runs in integers, if DequantizeLinear gives each float operand and
    only QuantizeLinear reads each result. List it in a target's `runs`.

    The activations of one node all have the same of the target's `quantized` types. The weights of
    a convolution or a product have one of `weights`, with a scale for each output channel only if
    `per_channel`. `second_operand` is the type of the second of two activations in a product, if
    it is not that of the first.

    `costs` maps a type, or `"float"`, to the factor by which it slows a node down. By default
    that is its number of bytes, and 4 for floats.
    """

    operators: str
    _: dataclasses.KW_ONLY
    weights: Sequence[str] = ("int8",)
    per_channel: bool = False
    second_operand: str | None = None
    costs: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not self.weights or not {*self.weights} <= {"int8", "int16"}:
            raise UsageError('the weights of a QDQ are a list of "int8", "int16" or both')
        object.__setattr__(self, "weights", tuple(self.weights))

    def cost(self, type_name: str) -> float:
        default = _FLOAT_COST if type_name == "float" else np.dtype(type_name).itemsize
        return self.costs.get(type_name, default)

    @staticmethod
    def operands(node: ir.Node) -> dict[int, ir.Value]:
        """The inputs that a whole group dequantizes, by their places."""
        data = node.inputs[:1] if node.op_type in _WITH_FLOAT_PARAMETERS else node.inputs
        return {place: x for place, x in enumerate(data) if x is not None and _is_float(x)}


def _is_float(value: ir.Value) -> bool:
    found = fact(value).dtype
    return found is not None and found.is_floating_point()


class QuantizedGroups:
    """The Q/DQ groups of one target. The target's `conditions` hold for the node in the middle."""

    def __init__(
        self,
        by_operator: Mapping[str, QDQ],
        types: Collection[str],
        conditions: Mapping[str, Sequence[Callable[[ir.Node], object]]],
    ) -> None:
        self._by_operator, self._types, self._conditions = by_operator, types, conditions
        self.operators = frozenset([*by_operator, _QUANTIZE, _DEQUANTIZE])

    def members(self, node: ir.Node) -> Sequence[ir.Node]:
        """The nodes of a whole group that holds `node`; or it refuses."""
        if node.op_type == _DEQUANTIZE:
            [result] = node.outputs
            is_inner = result.consumers() and not Workspace.active().editor.is_exposed(result)
            need(is_inner, "DequantizeLinear gives an output")
            groups = [self._around(user) for user in result.consumers()]
            return list(dict.fromkeys(member for members in groups for member in members))
        source = node.inputs[0].producer() if node.op_type == _QUANTIZE and node.inputs[0] else None
        return self._around(node if source is None or source.op_type == _DEQUANTIZE else source)

    def _around(self, node: ir.Node) -> list[ir.Node]:
        name = walk.operator_name(node)
        if name == _QUANTIZE:  # straight after a DequantizeLinear, it converts between two types
            source = _dequantizer(node, node.inputs[0])
            self._check_activations(name, [source.inputs[0]])
            self._check_activations(name, node.outputs)
            return [source, node]
        need(name in self._by_operator, f"the target has no {name} in integers")
        for check in self._conditions.get(name, ()):
            ask(check, node)
        sources = {place: _dequantizer(node, x) for place, x in QDQ.operands(node).items()}
        quantizers = [user for y in node.outputs if _is_float(y) for user in _quantizers(node, y)]
        activations: list[ir.Value | None] = [each.outputs[0] for each in quantizers]
        for place, source in sources.items():
            codes, scale, *_ = inputs(source)
            need(
                const(scale) and not attr(source, "block_size"), "the scales are not plain numbers"
            )
            if place and name in _WEIGHTED and const(codes):
                self._check_weights(name, place, source)
            else:
                need(_size(scale) == 1, f"an operand of {name} has several scales")
                own_type = self._by_operator[name].second_operand if place == 1 else None
                if codes is not None and not const(codes) and dtype(codes).name != own_type:
                    activations.append(codes)
        self._check_activations(name, activations)
        return [*dict.fromkeys(sources.values()), node, *quantizers]

    def _check_weights(self, name: str, place: int, source: ir.Node) -> None:
        limits, (codes, scale, *_) = self._by_operator[name], inputs(source)
        assert codes is not None
        # An unsigned weight with one scale is only another way to write a signed one.
        kind = dtype(codes).name.removeprefix("u" if _size(scale) == 1 else "")
        need(kind in limits.weights or place > 1, f"{name} takes no {dtype(codes)} weights")
        need(limits.per_channel or _size(scale) == 1, f"{name} takes one scale for its weights")

    def _check_activations(self, name: str, values: Sequence[ir.Value | None]) -> None:
        kinds = {dtype(value).name for value in values if value is not None}
        need(len(kinds) <= 1, f"{name} mixes {' and '.join(sorted(kinds))}")
        need(kinds <= {*self._types}, f"the target has no {name} in {''.join(kinds)}")


def _size(value: ir.Value | None) -> int:
    found = const(value)
    return 0 if found is None else found.size


def _dequantizer(node: ir.Node, operand: ir.Value | None) -> ir.Node:
    source = None if operand is None else operand.producer()
    if source is None or walk.operator_name(source) != _DEQUANTIZE:
        raise Refusal(f"an operand of {node.op_type} is not quantized")
    return source


def _quantizers(node: ir.Node, result: ir.Value) -> Sequence[ir.Node]:
    users, is_exposed = result.consumers(), Workspace.active().editor.is_exposed(result)
    is_quantized = not is_exposed and all(walk.operator_name(each) == _QUANTIZE for each in users)
    need(is_quantized, f"the result of {node.op_type} is not quantized")
    return users
