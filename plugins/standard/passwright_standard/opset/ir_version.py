"""The version of the file format, which must suit what a model holds."""

import onnx
import onnx_ir as ir


def require_ir_version(model: ir.Model, version: int) -> None:
    """Raise the IR version if need be, without letting callers override the listed weights."""
    if model.ir_version < 4 <= version:
        model.graph.inputs[:] = [v for v in model.graph.inputs if not v.is_initializer()]
    model.ir_version = max(model.ir_version, version)


def restate_ir_version(model: ir.Model, *, lowered: bool) -> None:
    imports = [onnx.helper.make_opsetid(*each) for each in model.opset_imports.items()]
    needed = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    # Tools that want an old opset mostly refuse a new file format too.
    is_plain = model.opset_imports.keys() == {""} and not model.device_configurations
    if lowered and is_plain and not model.functions:
        model.ir_version = min(model.ir_version, max(needed, 4))
    require_ir_version(model, needed)
