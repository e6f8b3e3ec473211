"""The version of the file format, which must suit what a model holds."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from passwright import Context, Pass

# The IR versions that brought element types, by the start of their names.
_TYPES_SINCE = {
    "FLOAT8E4": 9,
    "FLOAT8E5": 9,
    "INT4": 10,
    "UINT4": 10,
    "FLOAT4": 11,
    "FLOAT8E8": 12,
    "INT2": 13,
    "UINT2": 13,
    "FLOAT6": 14,
}
_UNLISTED_WEIGHTS = 4
_FUNCTIONS = _OPTIONALS = 8
_ATTRIBUTE_DEFAULTS = 9
_OVERLOADS = _TYPED_FUNCTIONS = 10
_DEVICES = 11


class LowerIrVersion(Pass, name="lower_ir_version", stage="finish", after=["*"]):
    """State the lowest IR version that the model's opsets, element types and functions need."""

    def run(self, model: ir.Model, context: Context) -> int:
        return int(set_lowest_ir_version(model, context))


def require_ir_version(model: ir.Model, version: int) -> None:
    """Raise the IR version if need be, without letting callers override the listed weights."""
    if model.ir_version < _UNLISTED_WEIGHTS <= version:
        model.graph.inputs[:] = [v for v in model.graph.inputs if not v.is_initializer()]
    model.ir_version = max(model.ir_version, version)


def set_lowest_ir_version(model: ir.Model, context: Context) -> bool:
    """Tools that want an old opset mostly refuse a new file format too. Returns if it changed."""
    before, needed = model.ir_version, max(_requirements(model, context))
    model.ir_version = min(before, max(needed, _UNLISTED_WEIGHTS))
    require_ir_version(model, needed)
    return model.ir_version != before


def _requirements(model: ir.Model, context: Context) -> Iterator[int]:
    domains = {"", *(node.domain for node in context.nodes())}
    imports = [
        onnx.helper.make_opsetid(domain, version)
        for domain, version in model.opset_imports.items()
        if domain in domains
    ]
    yield onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    if getattr(model, "device_configurations", None):  # older releases of onnx-ir lack them
        yield _DEVICES
    for function in model.functions.values():
        yield _FUNCTIONS
        if any(attr.value is not None for attr in function.attributes.values()):
            yield _ATTRIBUTE_DEFAULTS
        if function.overload:
            yield _OVERLOADS
        if any(value.type is not None for value in function.inputs):
            yield _TYPED_FUNCTIONS
    dtypes = set()
    for graph in context.graphs():
        values = [*graph.inputs, *graph.initializers.values()]
        for node in graph:
            values += node.outputs
            tensors = [a for a in node.attributes.values() if a.type is ir.AttributeType.TENSOR]
            dtypes |= {attr.value.dtype for attr in tensors if not attr.is_ref()}
        dtypes |= {value.dtype for value in values}
        if any(isinstance(value.type, ir.OptionalType) for value in values):
            yield _OPTIONALS
    for dtype in filter(None, dtypes):
        yield from (since for start, since in _TYPES_SINCE.items() if dtype.name.startswith(start))
