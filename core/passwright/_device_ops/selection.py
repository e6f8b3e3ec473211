"""The rules that put a target's kernels in place of the nodes that they match."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._device_ops.declaration import Kernel, Variant, kernel_definition
from passwright._device_ops.layouts import Layout
from passwright._device_ops.signature import QUANTIZED, Input
from passwright._ir import walk
from passwright._ir.const import Const
from passwright._rewrite.builder import Builder
from passwright._rewrite.matching import Matcher
from passwright._rewrite.queries import const, dtype, need
from passwright._rewrite.rules import CompiledRule
from passwright._run.legality import ask
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._support.errors import Refusal

_SCALE, _ZERO = "result_scale_{}_", "result_zero_point_{}_"  # names that no author's pattern has


class _Codes(NamedTuple):
    """The operands of a DequantizeLinear."""

    data: ir.Value
    scale: Const
    zero: ir.Value | None
    axis: int


class KernelSet:
    """The kernels of one target. `quantized` holds the integer types in which they also compute."""

    def __init__(self, kernels: Sequence[Kernel], quantized: Collection[str]) -> None:
        self._float = [
            _Selector(each, variant, ())
            for each in kernels
            for variant in kernel_definition(each).variants
        ]
        in_integers = [_Selector(each.kernel, each.variant, quantized) for each in self._float]
        self.rules = [each.rule for each in (*(in_integers if quantized else ()), *self._float)]
        self._alone: dict[str, list[_Selector]] = {}
        for each in (each for each in self._float if each.rule.size == 1):
            self._alone.setdefault(each.rule.calls[0].operators[0], []).append(each)

    @property
    def operators(self) -> Collection[str]:
        """Those of which a kernel can take a node by itself."""
        return self._alone.keys()

    @property
    def layouts(self) -> set[Layout]:
        """Those for which a kernel gets Transposes around it."""
        signatures = [kernel_definition(each.kernel).signature for each in self._float]
        found = [[*s.results, *(each.layout for each in s.inputs)] for s in signatures]
        return {layout for layouts in found for layout in layouts if layout}

    def check_alone(self, node: ir.Node) -> None:
        """Refuse unless some kernel could take this node, with no other."""
        workspace, name = Workspace.active(), walk.operator_name(node)
        refusal: Exception = Refusal(f"no kernel takes a {name} with these inputs and attributes")
        for selector in self._alone[name]:
            for match in Matcher(workspace, selector.rule, explaining=False).matches(node):
                try:
                    return selector.check(match.arguments(workspace.editor))
                except (Refusal, Undecided) as error:
                    refusal = error
        raise refusal


class _Selector:
    """One pattern of a kernel, in floats or, with `quantized` types, before a QuantizeLinear."""

    def __init__(self, kernel: Kernel, variant: Variant, quantized: Collection[str]) -> None:
        self.kernel, self.variant, self._quantized = kernel, variant, quantized
        definition = kernel_definition(kernel)
        self._signature, self._conditions = definition.signature, definition.conditions

        def replace(op: Builder, **arguments: Any) -> list[ir.Value]:
            return self._replace(op, arguments)

        types = dict(self._parameter_types())
        names = ["op", *types]
        replace.__dict__["__signature__"] = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        )
        replace.__annotations__ = types
        details = [*map(str, variant.attrs.values()), *([QUANTIZED] if quantized else [])]
        replace.__name__ = f"{kernel.name}({', '.join(details)})" if details else kernel.name
        text = _before_quantizer(variant.text) if quantized else variant.text
        self.rule = CompiledRule(text, replace, tolerance=variant.tolerance, may_grow=True)

    def _parameter_types(self) -> Iterator[tuple[str, Any]]:
        """A weight may come through a DequantizeLinear, so the match takes any value for it."""
        signature = self._signature
        types: dict[str, Any] = {
            each.name: ir.Value | None if each.is_optional else ir.Value
            for each in signature.inputs
        }
        types |= signature.numbers | dict.fromkeys(signature.dictionaries, dict)
        yield from ((name, kind) for name, kind in types.items() if name in self.variant.names)
        for index in range(len(signature.results) if self._quantized else 0):
            yield from ((_SCALE.format(index), Const), (_ZERO.format(index), Const | None))

    def check(self, matched: Mapping[str, Any]) -> None:
        """Refuse unless the kernel's own conditions hold."""
        arguments = {name: matched.get(name) for name in self._signature.names}
        for each in self._signature.inputs:
            if (value := arguments[each.name]) is None:
                continue
            if each.is_constant:
                codes = _codes_of(value)
                arguments[each.name] = const(value if codes is None else codes.data)
                need(arguments[each.name], f"{self.kernel.name} needs a constant for {each.name}")
            elif each.layout:
                each.layout.check(value, f"{self.kernel.name} takes {each.name}")
        ask(self._conditions, **arguments)

    def _replace(self, op: Builder, matched: dict[str, Any]) -> list[ir.Value]:
        self.check(matched)
        signature = self._signature
        attrs = {
            **self.variant.attrs,
            **signature.flattened(dict.fromkeys(signature.names) | matched),
        }
        tensors = [matched.get(each.name) for each in signature.inputs]
        extras: list[Any] = []
        if self._quantized:
            for index, each in enumerate(signature.inputs):
                codes = self._quantized_input(each, tensors[index])
                extras += [None, None] if codes is None else [codes.scale, codes.zero]
                if codes is not None:
                    tensors[index] = codes.data
                    attrs |= {f"{each.name}_axis": codes.axis} if codes.scale.size > 1 else {}
            for index in range(len(signature.results)):
                scale, zero = matched[_SCALE.format(index)], matched[_ZERO.format(index)]
                extras += self._quantized_result(scale, zero)
            attrs[QUANTIZED] = 1
        for index, each in enumerate(signature.inputs):
            if each.layout and (tensor := tensors[index]) is not None:
                tensors[index] = each.layout.enter(op, tensor)
        layouts = signature.results
        results = op.call(self.kernel, *tensors, *extras, outputs=len(layouts), **attrs)
        if objection := Workspace.active().legality.objection(results[0].producer()):
            raise Refusal(objection)
        return [layout.leave(op, y) if layout else y for layout, y in zip(layouts, results)]

    def _quantized_input(self, parameter: Input, value: ir.Value | None) -> _Codes | None:
        """None for an input that is left out, and for a bias or a mask that stays in floats."""
        codes = None if value is None else _codes_of(value)
        if codes is None:
            need(value is None or parameter.is_optional, f"{parameter.name} is not quantized")
            return None
        name = dtype(codes.data).name
        is_bias = parameter.is_constant and name == "int32"
        need(name in self._quantized or is_bias, f"the target has no kernels for {name}")
        need(parameter.is_constant or codes.scale.size == 1, f"{parameter.name} has several scales")
        return codes

    def _quantized_result(self, scale: Const, zero: Const | None) -> list[Const | None]:
        name = "uint8" if zero is None else zero.dtype.name
        need(name in self._quantized, f"the target has no kernels for {name}")
        need(scale.size == 1, "the result has several scales")
        return [scale, zero]


def _codes_of(value: ir.Value) -> _Codes | None:
    node = value.producer()
    form = None if node is None or node.graph is None else Workspace.active().forms.of(node)
    if form is None or form.op != "DequantizeLinear" or form.attr("block_size"):
        return None
    data, scale, zero = (*form.inputs, None)[:3]
    scales = const(scale)
    if data is None or scales is None or (zero is not None and const(zero) is None):
        return None
    return _Codes(data, scales, zero, form.attr("axis"))


def _before_quantizer(text: str) -> str:
    """The pattern with a QuantizeLinear after each result."""
    *earlier, last = ast.parse(text).body
    statements = [ast.unparse(each) for each in earlier]
    if isinstance(last, ast.Assign):
        statements.append(ast.unparse(last))
    assert isinstance(last, ast.Assign | ast.Expr)
    result = last.targets[0] if isinstance(last, ast.Assign) else last.value
    quantizers = [
        f"QuantizeLinear(({ast.unparse(each)}), {_SCALE.format(i)}, {_ZERO.format(i)}, axis=_)"
        for i, each in enumerate(result.elts if isinstance(result, ast.Tuple) else [result])
    ]
    return "\n".join([*statements, ", ".join(quantizers)])
