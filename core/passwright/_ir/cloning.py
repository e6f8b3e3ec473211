"""Copying a function's body or a branch, so that it can stand in place of the node that runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from passwright._ir.editor import Editor


class _Copier:
    """Copies nodes under fresh names, filling in the attributes of a call."""

    def __init__(self, editor: Editor, attributes: Mapping[str, ir.Attr] | None) -> None:
        self._editor = editor
        self._attributes = attributes
        self.values: dict[ir.Value, ir.Value | None] = {}

    def _value(self, old: ir.Value, tensor: ir.TensorProtocol | None = None) -> ir.Value:
        name = old.name and self._editor.value_names.fresh(old.name)
        new = ir.Value(name=name, const_value=tensor)
        if old.is_graph_input() or old.is_graph_output() or self._attributes is None:
            # A function's inner annotations describe one call, and perhaps not this one.
            new.type, new.shape = old.type, old.shape
        self.values[old] = new
        return new

    def _attribute(self, attr: ir.Attr) -> ir.Attr | None:
        if attr.ref_attr_name is not None:
            if self._attributes is None:
                return attr
            given = self._attributes.get(attr.ref_attr_name)
            if given is None or (given.value is None and not given.is_ref()):
                return None
            attr = ir.Attr(attr.name, given.type, given.value, given.ref_attr_name)
        if attr.type is ir.AttributeType.GRAPH and not attr.is_ref():
            return ir.AttrGraph(attr.name, self._graph(attr.value))
        if attr.type is ir.AttributeType.GRAPHS and not attr.is_ref():
            return ir.AttrGraphs(attr.name, [self._graph(graph) for graph in attr.value])
        return attr

    def _graph(self, old: ir.Graph) -> ir.Graph:
        inputs = [self._value(value, value.const_value) for value in old.inputs]
        initializers = [
            self.values[value] if value.is_graph_input() else self._value(value, value.const_value)
            for value in old.initializers.values()
        ]
        nodes = [self.node(node) for node in old]
        return ir.Graph(
            inputs,
            [value for value in map(self.values.get, old.outputs) if value is not None],
            nodes=nodes,
            initializers=[value for value in initializers if value is not None],
            name=old.name,
            doc_string=old.doc_string,
            metadata_props=dict(old.metadata_props),
        )

    def node(self, old: ir.Node) -> ir.Node:
        return ir.Node(
            old.domain,
            old.op_type,
            [None if value is None else self.values.get(value, value) for value in old.inputs],
            [attr for attr in map(self._attribute, old.attributes.values()) if attr is not None],
            overload=old.overload,
            outputs=[self._value(value) for value in old.outputs],
            name=old.name and self._editor.node_names.fresh(old.name),
            doc_string=old.doc_string,
            metadata_props=dict(old.metadata_props),
        )


def copy_body(
    editor: Editor,
    body: ir.Graph,
    arguments: Sequence[ir.Value | None],
    attributes: Mapping[str, ir.Attr] | None,
) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """New nodes, in no graph yet, and their results. `attributes` are those of a call."""
    copier = _Copier(editor, attributes)
    copier.values |= dict.fromkeys(body.inputs) | dict(zip(body.inputs, arguments))
    for value in body.initializers.values():
        if copier.values.get(value) is None:
            copier.values[value] = ir.Value(name=value.name, const_value=value.const_value)
    nodes = [copier.node(node) for node in body]
    return nodes, [copier.values.get(value) for value in body.outputs]
