"""Between `ModelProto` and `ir.Model`, with nothing lost either way."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator

import onnx
import onnx_ir as ir

from passwright._io import unsupported_types
from passwright._ir import validation, walk
from passwright._support.errors import ModelError, one_line, root_cause
from passwright._tensors.lazy import Tensor, dims_of, is_kind
from passwright._tensors.sparse import Sparse

LOAD_WARNING = "passwright.load_warning"  # in `graph.meta`

Place = tuple[str, int, int | None]  # an external tensor's location, offset and length


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """onnx-ir logs what is wrong with a model and goes on; we raise one error instead."""
    logger = logging.getLogger("onnx_ir.serde")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def adopt(
    proto: onnx.ModelProto, locate: Callable[[ir.ExternalTensor], Tensor] | None = None
) -> ir.Model:
    """Convert a proto, which the result aliases and edits. `locate` finds external data."""
    if not (proto.HasField("graph") and proto.ir_version and proto.opset_import):
        raise ModelError("not an ONNX model: it lacks a graph, an IR version or an opset")
    size = proto.ByteSize()
    proto.DiscardUnknownFields()
    has_unknown_fields = proto.ByteSize() != size
    for imports in (proto.opset_import, *(each.opset_import for each in proto.functions)):
        for each in imports:
            if each.domain == "ai.onnx":  # of two imports, onnxruntime and onnx-ir take the last
                each.domain = ""
    try:
        sparse = unsupported_types.encode(proto)
        with _quietly():
            model = ir.serde.deserialize_model(proto)
            _type_parameters(model, proto)
        for tensor, put in walk.tensor_slots(model):
            if is_kind(tensor, ir.TensorProtoTensor):
                # onnx-ir writes these twice, from the proto and from its own copy.
                tensor.raw.ClearField("metadata_props")
                _check_length(tensor)
            elif is_kind(tensor, ir.ExternalTensor):
                if os.fspath(tensor.location) == unsupported_types.SPARSE:
                    put(sparse[tensor.offset or 0])
                elif locate is not None:
                    put(locate(tensor))
    except ModelError:
        raise
    except (ir.serde.SerdeError, ValueError, TypeError, LookupError) as error:
        raise _explained("malformed model", error) from error
    if has_unknown_fields:
        model.graph.meta[LOAD_WARNING] = (
            f"the model has fields that onnx {onnx.__version__} does not know, which were dropped"
        )
    if not model.graph.outputs:
        raise ModelError("the graph has no outputs")
    _check_text(model)
    validation.put_in_order(model)
    return model


def _type_parameters(model: ir.Model, proto: onnx.ModelProto) -> None:
    """onnx-ir writes the types of a function's inputs, but does not read them."""
    for source in proto.functions:
        stated = {info.name: info for info in source.value_info}
        function = model.functions.get((source.domain, source.name, source.overload))
        for value in function.inputs if function is not None else ():
            if value.name in stated:
                ir.serde.deserialize_value_info_proto(stated[value.name], value)


def _explained(what: str, error: Exception) -> BaseException:
    """onnx-ir wraps every error, also those that are no fault of the model."""
    cause = root_cause(error)
    if isinstance(cause, MemoryError):
        return MemoryError()
    return ModelError(cause if isinstance(cause, ModelError) else f"{what}: {one_line(error)}")


def _check_text(model: ir.Model) -> None:
    """Protobuf hands over bytes for a string that is not UTF-8, and would not take them back."""
    texts: list[object] = [*model.opset_imports]
    for graph in walk.graphs(model):
        texts += [value.name for value in walk.values_of(graph)]
        for node in graph:
            texts += [node.name, node.domain, node.op_type, *node.attributes.data]
    if (bad := next((text for text in texts if isinstance(text, bytes)), None)) is not None:
        raise ModelError(f"malformed model: the name {bad[:60]!r} is not UTF-8")


def _check_length(tensor: ir.TensorProtoTensor) -> None:
    """onnx-ir reads a tensor with no data as zeros, whatever size it claims."""
    raw = tensor.raw
    if min(raw.dims, default=0) < 0 or not raw.data_type:
        raise ModelError(f"tensor {raw.name!r} has an impossible type or shape")
    if raw.HasField("raw_data"):
        fits = len(raw.raw_data) == tensor.nbytes
    else:
        fields = raw.float_data, raw.int32_data, raw.int64_data, raw.double_data, raw.uint64_data
        count = sum(len(field) for field in fields)
        one_each = tensor.dtype.bitwidth >= 8 and "COMPLEX" not in tensor.dtype.name
        fits = count == tensor.size if one_each else 4 * count >= tensor.size
    if not fits:
        raise ModelError(f"the data of tensor {raw.name!r} does not fit its type and shape")


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Convert a caller's proto, leaving it as it is."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return adopt(copy)


def to_proto(
    model: ir.Model, place: Callable[[Tensor], Place | None] = lambda tensor: None
) -> onnx.ModelProto:
    """Convert a model. A tensor that `place` finds a place for is written as a reference to it."""
    sparse: list[Sparse] = []
    with contextlib.ExitStack() as restore:
        for tensor, put in walk.tensor_slots(model):
            if is_kind(tensor, Sparse):
                where: Place | None = (unsupported_types.SPARSE, len(sparse), None)
                sparse.append(tensor)
            else:
                where = place(tensor)
            if where is not None:
                restore.callback(put, tensor)
                put(_reference(tensor, where))
        try:
            proto = ir.serde.serialize_model(model)
        except ir.serde.SerdeError as error:
            raise _explained("the model cannot be written", error) from error
    for body in unsupported_types.parts_of(proto)[0]:
        if isinstance(body, onnx.GraphProto):
            _drop_restated_types(body)
    unsupported_types.decode(proto, sparse)
    return proto


def _drop_restated_types(graph: onnx.GraphProto) -> None:
    """onnx-ir annotates every initializer, which says nothing new and can double a small file."""
    stored = {tensor.name for tensor in graph.initializer}
    restated = [
        index
        for index, info in enumerate(graph.value_info)
        if info.name in stored and not info.metadata_props and not info.doc_string
    ]
    for index in reversed(restated):
        del graph.value_info[index]


def _reference(tensor: Tensor, where: Place) -> Tensor:
    return ir.ExternalTensor(
        *where,
        tensor.dtype,
        shape=ir.Shape(dims_of(tensor)),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )
