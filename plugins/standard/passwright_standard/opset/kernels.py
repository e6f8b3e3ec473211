"""Which valid nodes onnxruntime can run on the CPU.

`kernels.json` holds onnxruntime's own list, and tests/tools/kernel_table.py writes it.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import onnx_ir as ir

from passwright import Context, Refusal
from passwright_standard._common.messages import named
from passwright_standard.opset import bodies, schemas

# The first release of onnxruntime that runs an opset. 1.23.0 gets grouped heads of Attention wrong.
_FIRST_RELEASE = {23: "1.23.1", 24: "1.24", 25: "1.24", 26: "1.25", 27: "1.32", 28: "1.32"}
SETTING = "Refuse to write a node that onnxruntime has no kernel for, if the result is for it"
_OTHERWISE = "if the model is for another runtime, name that, or set {}.needs_kernels=false"


@functools.cache
def _table() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("kernels.json").read_bytes())


def can_run(node: ir.Node, opset: int, context: Context) -> bool:
    """Whether onnxruntime has a kernel or a function for a standard node, as far as is known."""
    opset = min(opset, _table()["newest_opset"])
    schema = schemas.schema_at(node.op_type, opset)
    if schema is None or node.domain or node.op_type == "Constant":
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


def too_new() -> str:
    newest = _table()["newest_opset"]
    return f"{_release()} loads no opset above {newest}; {_OTHERWISE.format('convert_opset')}"


def _release() -> str:
    return f"onnxruntime {_table()['onnxruntime']}"


def need_kernel(node: ir.Node, opset: int, context: Context, asker: str = "convert_opset") -> None:
    if can_run(node, opset, context):
        return
    reason = f"{_release()} has no kernel for this {node.op_type} at opset {opset}"
    for other in sorted(range(schemas.OLDEST, schemas.REVIEWED), key=lambda n: abs(n - opset)):
        if schemas.exists(node.op_type, other) and can_run(node, other, context):
            reason += f", but at opset {other}"
            break
    raise Refusal(f"{reason}; {_OTHERWISE.format(asker)}")


def report_support(context: Context, opset: int) -> None:
    """Say which onnxruntime the converted model needs, and which of its nodes that cannot run."""
    if not is_loaded(opset):
        context.warn(f"{_release()} loads no opset above {_table()['newest_opset']}")
    elif missing := [node for node in context.nodes() if not can_run(node, opset, context)]:
        context.warn(f"{_release()} has no kernel at opset {opset} for {named(missing)}")
    elif opset in _FIRST_RELEASE:
        context.note(f"opset {opset} needs onnxruntime {_FIRST_RELEASE[opset]} or later")
