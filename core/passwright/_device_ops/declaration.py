"""The decorator `@kernel`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator, OperatorDefinition
from passwright._device_ops.bodies import BodyBuilder, check_buildable
from passwright._device_ops.signature import QUANTIZED, Signature
from passwright._ir.traits import NO_TRAITS
from passwright._rewrite import patterns
from passwright._rewrite.builder import Builder
from passwright._support.errors import Refusal, UsageError


@dataclasses.dataclass(frozen=True)
class Variant:
    """One `@kernel` line: a pattern, and the attributes that a node made from it gets."""

    text: str
    results: Sequence[patterns.Pattern]
    attrs: Mapping[str, Any]
    tolerance: float

    @property
    def names(self) -> set[str]:
        return {each.name for result in self.results for each in patterns.names_in(result)}


@dataclasses.dataclass(frozen=True)
class KernelDefinition:
    conditions: Callable[..., Any]
    signature: Signature
    variants: Sequence[Variant]

    def body(self, op: Builder, *inputs: ir.Value | None, **attrs: Any) -> Any:
        """What the kernel computes, in the operators of the pattern that it was made from."""
        tensors, count = self.signature.inputs, len(self.signature.inputs)
        layouts = self.signature.results
        padded = [*inputs, *[None] * (3 * count + 2 * len(layouts) - len(inputs))]
        is_quantized = attrs.pop(QUANTIZED, False)
        arguments: dict[str, Any] = {}
        for index, tensor in enumerate(tensors):
            value, (scale, zero) = padded[index], padded[count + 2 * index :][:2]
            axis = attrs.pop(f"{tensor.name}_axis", None) if is_quantized else None
            if value is not None and tensor.layout:
                value = tensor.layout.leave(op, value)
            if scale is not None:
                value = op.DequantizeLinear(value, scale, zero, axis=axis)
            arguments[tensor.name] = value
        results = self._of_variant(op, arguments, attrs)
        if is_quantized:
            scales, zeros = padded[3 * count :: 2], padded[3 * count + 1 :: 2]
            results = list(map(op.QuantizeLinear, results, scales, zeros))
        return [layout.enter(op, y) if layout else y for layout, y in zip(layouts, results)]

    def _of_variant(self, op: Builder, tensors: Mapping[str, Any], attrs: dict[str, Any]) -> Any:
        keys = {key for variant in self.variants for key in variant.attrs}
        choice = {key: attrs.pop(key) for key in keys if key in attrs}
        arguments = {**tensors, **self.signature.unflattened(attrs)}
        refusal = Refusal(f"{self.signature.label} has no pattern for {choice}")
        for variant in (each for each in self.variants if _is_choice(each.attrs, choice)):
            if all(value is None or name in variant.names for name, value in tensors.items()):
                try:
                    return list(map(BodyBuilder(op, arguments).build, variant.results))
                except Refusal as error:
                    refusal = error
        raise refusal


def _is_choice(declared: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """A node holds a float in single precision, and a tuple as a list."""
    as_stored = {key: ir.convenience.convert_attribute(key, v) for key, v in declared.items()}
    return declared.keys() == stored.keys() and all(
        ir.serde.serialize_attribute(attr)
        == ir.serde.serialize_attribute(ir.convenience.convert_attribute(key, stored[key]))
        for key, attr in as_stored.items()
    )


class Kernel(Operator):
    """An operator that also knows which nodes it replaces. List it in a target's `runs`."""

    def __init__(self, definition: KernelDefinition, domain: str) -> None:
        name = definition.conditions.__name__
        operator = OperatorDefinition(definition.body, domain, name, 1, NO_TRAITS)
        operator.output_count = len(definition.signature.results)
        super().__init__(operator)
        self._kernel = definition
        self.__doc__ = inspect.getdoc(definition.conditions)


def kernel_definition(operator: Kernel) -> KernelDefinition:
    return operator._kernel  # noqa: SLF001


def kernel(
    pattern: str, /, *, domain: str | None = None, tolerance: float = 0.0, **attrs: Any
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare a device's operator by a pattern, over a function that states its conditions.

    The matched nodes are its reference body. The function's parameters are the pattern's names.
    Several `@kernel` lines give one operator several patterns, and `attrs` tell their nodes apart.
    The domain is by default the name of the function's package, without `passwright_`.
    """
    if not isinstance(pattern, str):
        raise UsageError('@kernel takes a pattern, as in @kernel("Relu(Conv(x, w, b, **conv))")')
    text = inspect.cleandoc(pattern).strip()
    results = patterns.parse(text)

    def decorate(below: Callable[..., Any]) -> Operator:
        if isinstance(below, Kernel):
            definition, default = kernel_definition(below), below.domain
        else:
            definition = KernelDefinition(below, Signature(below), ())
            default = below.__module__.partition(".")[0].removeprefix("passwright_").strip("_")
        signature, variant = definition.signature, Variant(text, results, attrs, tolerance)
        if len(results) != len(signature.results):
            raise UsageError(
                f"{signature.label}: {text!r} has {len(results)} result(s), and the return "
                f"annotation {len(signature.results)}; write several as tuple[Value, NHWC]"
            )
        for result in results:
            check_buildable(result, signature.names, signature.label)
        for each in signature.inputs:
            if not each.is_optional and each.name not in variant.names:
                raise UsageError(f"{signature.label}: {text!r} has no {each.name!r}")
        variants = [variant, *definition.variants]
        return Kernel(dataclasses.replace(definition, variants=variants), domain or default)

    return decorate
