"""Which valid nodes onnxruntime can run on the CPU.

`kernels.json` holds onnxruntime's own list, and tests/tools/kernel_table.py writes it.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import onnx_ir as ir

from passwright import Context
from passwright_standard._common.messages import named
from passwright_standard.opset import bodies, schemas

# The first release of onnxruntime that loads an opset.
_FIRST_RELEASE = {23: "1.23", 24: "1.24", 25: "1.24", 26: "1.25", 27: "1.32", 28: "1.32"}


@functools.cache
def _table() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("kernels.json").read_bytes())


def can_run(node: ir.Node, opset: int, context: Context) -> bool:
    """Whether onnxruntime has a kernel or a function for a standard node, as far as is known."""
    schema = schemas.schema_at(node.op_type, opset)
    if schema is None or node.op_type == "Constant":
        return True
    types = [
        (formal.type_str, context.fact(value).dtype)
        for value, formal in schemas.operands(node, schema)
    ]
    return _has_kernel(schema, types) or _runs_body(node.op_type, opset, types[0][1])


def _has_kernel(schema: schemas.Schema, types: Sequence[tuple[str, ir.DataType | None]]) -> bool:
    """`types` pairs the schema's type variables with what they stand for."""
    kernel = _table()["kernels"].get(schema.name, {}).get(str(schema.since_version))
    if kernel is None:
        return False
    for variable, dtype in types:
        if dtype is not None and variable in kernel:
            supported = kernel[variable].split()
            is_widened = dtype == ir.DataType.FLOAT16 and "float" in supported  # by a Cast
            if dtype.name.lower() not in supported and not is_widened:
                return False
    return True


def _runs_body(op_type: str, opset: int, dtype: ir.DataType | None) -> bool:
    """The operators in a body are taken to work on the type of the node's first input."""
    parts = bodies.current_parts(op_type, opset)
    if parts is None:
        return False
    for part in parts:
        schema = schemas.schema_at(part, opset)
        assert schema is not None
        variable = schema.inputs[0].type_str
        applies = dtype is not None and schemas.allows(schema, variable, dtype)
        has_kernel = _has_kernel(schema, [(variable, dtype)] if applies else [])
        if not has_kernel and not _runs_body(part, opset, dtype):
            return False
    return True


def is_loaded(opset: int) -> bool:
    """Whether the release of onnxruntime that the table describes loads the opset."""
    return opset <= _table()["newest_opset"]


def report_support(context: Context, opset: int) -> None:
    """Say which onnxruntime the converted model needs, and which of its nodes that cannot run."""
    runtime = f"onnxruntime {_table()['onnxruntime']}"
    if not is_loaded(opset):
        context.warn(f"{runtime} loads no opset above {_table()['newest_opset']}")
        return
    if opset in _FIRST_RELEASE:
        context.note(f"opset {opset} needs onnxruntime {_FIRST_RELEASE[opset]} or later")
    if missing := [n for n in context.nodes() if not n.domain and not can_run(n, opset, context)]:
        warning = f"{runtime} has no kernel at opset {opset} for {named(missing)}"
        others = range(schemas.OLDEST, _table()["newest_opset"] + 1)
        for other in sorted(others, key=lambda each: abs(each - opset)):
            if all(
                schemas.exists(n.op_type, other) and can_run(n, other, context) for n in missing
            ):
                warning += f"; it has at opset {other}"
                break
        context.warn(warning)
