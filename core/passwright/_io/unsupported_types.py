"""Map types and sparse tensors, which onnx-ir drops or rejects, encoded as what it keeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir
from onnx import AttributeProto

from passwright._support.errors import ModelError
from passwright._tensors.sparse import Sparse

SPARSE = ":sparse:"
_MAP = "passwright.map:"  # a sparse tensor type with this denotation stands for a map

_Body = onnx.GraphProto | onnx.FunctionProto


def is_map(kind: ir.TypeProtocol) -> bool:
    return (kind.denotation or "").startswith(_MAP)


def parts_of(model: onnx.ModelProto) -> tuple[list[_Body], list[AttributeProto]]:
    """Every graph and function, and every attribute that may need encoding."""
    bodies: list[_Body] = [model.graph, *model.functions]
    attributes = []
    for body in bodies:
        for node in body.node:
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    bodies.append(attribute.g)
                elif attribute.type == AttributeProto.GRAPHS:
                    bodies.extend(attribute.graphs)
                elif attribute.type not in (AttributeProto.INT, AttributeProto.INTS):
                    attributes.append(attribute)
    return bodies, attributes


def _innermost_types(
    bodies: Sequence[_Body], attributes: Sequence[AttributeProto]
) -> Iterator[onnx.TypeProto]:
    types = [a.tp for a in attributes if a.type == AttributeProto.TYPE_PROTO]
    for body in bodies:
        types += [info.type for info in body.value_info]
        if isinstance(body, onnx.GraphProto):
            types += [info.type for info in (*body.input, *body.output)]
    for found in types:
        while (kind := found.WhichOneof("value")) in ("sequence_type", "optional_type"):
            found = getattr(found, kind).elem_type
        yield found


def encode(model: onnx.ModelProto) -> list[Sparse]:
    """Edit `model` so that onnx-ir reads it. Sparse tensors become references into the result."""
    if model.training_info:
        raise ModelError("the model has training_info, which Passwright cannot keep")
    bodies, attributes = parts_of(model)
    for found in _innermost_types(bodies, attributes):
        if found.HasField("map_type"):
            found.denotation = _MAP + found.SerializeToString().hex()
            found.sparse_tensor_type.elem_type = onnx.TensorProto.STRING
    sparse: list[Sparse] = []

    def refer(proto: onnx.SparseTensorProto, reference: onnx.TensorProto) -> None:
        if proto.values.external_data or proto.indices.external_data:
            raise ModelError(
                f"sparse tensor {proto.values.name!r} has external data, "
                "which Passwright cannot keep"
            )
        reference.name, reference.data_type = proto.values.name, proto.values.data_type
        reference.dims.extend(proto.dims)
        reference.data_location = reference.EXTERNAL
        reference.external_data.add(key="location", value=SPARSE)
        reference.external_data.add(key="offset", value=str(len(sparse)))
        sparse.append(Sparse(onnx.SparseTensorProto.FromString(proto.SerializeToString())))

    for body in bodies:
        if isinstance(body, onnx.GraphProto):
            for proto in body.sparse_initializer:
                refer(proto, body.initializer.add())
            body.ClearField("sparse_initializer")
    for attribute in attributes:
        if attribute.ref_attr_name:
            continue
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            refer(attribute.sparse_tensor, attribute.t)
            attribute.type = AttributeProto.TENSOR
        elif attribute.type == AttributeProto.SPARSE_TENSORS:
            for proto in attribute.sparse_tensors:
                refer(proto, attribute.tensors.add())
            attribute.type = AttributeProto.TENSORS
    return sparse


def decode(model: onnx.ModelProto, sparse: Sequence[Sparse]) -> None:
    """Undo `encode`."""
    bodies, attributes = parts_of(model)
    for found in _innermost_types(bodies, attributes):
        if found.denotation.startswith(_MAP):
            found.ParseFromString(bytes.fromhex(found.denotation.removeprefix(_MAP)))
    if not sparse:
        return

    def original(reference: onnx.TensorProto) -> onnx.SparseTensorProto | None:
        place = {entry.key: entry.value for entry in reference.external_data}
        return sparse[int(place["offset"])].proto if place.get("location") == SPARSE else None

    for body in bodies:
        if isinstance(body, onnx.GraphProto):
            for reference in list(body.initializer):
                if proto := original(reference):
                    body.sparse_initializer.append(proto)
                    body.sparse_initializer[-1].values.name = reference.name
                    body.initializer.remove(reference)
    for attribute in attributes:
        if proto := original(attribute.t):
            attribute.sparse_tensor.CopyFrom(proto)
            attribute.ClearField("t")
            attribute.type = AttributeProto.SPARSE_TENSOR
        elif protos := [proto for proto in map(original, attribute.tensors) if proto]:
            attribute.sparse_tensors.extend(protos)
            attribute.ClearField("tensors")
            attribute.type = AttributeProto.SPARSE_TENSORS
