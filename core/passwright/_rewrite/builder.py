"""Building the nodes of a replacement. The model is not touched until they are committed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator, OperatorDefinition, definition_of
from passwright._folding import evaluation
from passwright._ir import walk
from passwright._ir.canonical_ops import NEWEST_OPSET, CanonicalOp, schema_of, suggest_operator
from passwright._ir.cloning import copy_body
from passwright._ir.const import Const, detached, is_detached
from passwright._ir.editor import detach
from passwright._rewrite import opset_forms
from passwright._rewrite.replacement import Replacement
from passwright._shapes import dims
from passwright._support.errors import Refusal
from passwright._tensors import lazy

_SMALL_BYTES = 128


class Builder:
    """`op.Gemm(x, w, b, transB=1)` gives the result of a new node.

    Operators are written in their newest form, and emitted in the model's. Numbers, lists and
    arrays become constants, and an operator on constants alone becomes its result. `outputs=n`
    asks for a tuple of results.
    """

    def __init__(self, replacement: Replacement) -> None:
        self._replacement = replacement
        self._workspace, self._graph = replacement.workspace, replacement.graph

    @property
    def opset(self) -> int:
        """The version of the standard operators where the new nodes will stand."""
        return self._replacement.opset or self._workspace.editor.opsets(self._graph).get("", 0)

    def has(self, op_type: str) -> bool:
        """Whether that opset has a standard operator, and the targets run it."""
        schema, workspace = schema_of("", op_type, self.opset), self._workspace
        if workspace.enforces_legality and workspace.legality.objection_to_name(op_type):
            return False
        return schema is not None and not schema.deprecated

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not onnx.defs.has(op_type):
            hint = "" if op_type.startswith("_") else suggest_operator(op_type)
            hint = hint or "; for a pack's, use op.call"
            raise AttributeError(f"ONNX has no operator {op_type!r}{hint}")
        return functools.partial(self._standard, op_type)

    def constant(self, data: Any, dtype: Any = None) -> ir.Value:
        """A constant from an array, a tensor, or plain numbers (int64 or float32 by default)."""
        if hasattr(data, "metadata_props"):  # a tensor; testing for the protocol is very slow
            return detached(data)
        array = np.asarray(data)
        if array.dtype == object:
            raise Refusal("a size is not the same for every input")
        if isinstance(dtype, ir.DataType):
            dtype = dtype.numpy()
        elif dtype is None and not isinstance(data, np.ndarray | np.generic):
            is_float = array.dtype.kind == "f" and array.size
            dtype = np.float32 if is_float else bool if array.dtype == bool else np.int64
        with np.errstate(all="ignore"):
            return detached(ir.Tensor(np.array(array, dtype, order="C")))

    def map_blocks(self, const: Const, function: Callable[[lazy.Array], lazy.Array]) -> ir.Value:
        """A constant that is `function` of each run of rows, and is computed when it is saved.

        The function gives a row for each row. Its result for the first tells the type and shape.
        """
        return detached(lazy.mapped(const.tensor, function))

    def subgraph(self, build: Callable[..., Any], *inputs: ir.Value) -> ir.Graph:
        """A branch or a body, whose results `build(op, *inputs)` gives. The inputs are new."""
        inner, editor = dataclasses.replace(self._replacement, nodes=[]), self._workspace.editor
        for each in inputs:
            each.name = editor.value_names.fresh(each.name or "input")
        graph = ir.Graph(inputs, [], nodes=[], name="body")
        try:
            built = build(Builder(inner), *inputs)
        except BaseException:
            inner.discard()
            raise
        for value in self._values(built if isinstance(built, list | tuple) else [built], None):
            if value is None or value.producer() not in inner.nodes or value in graph.outputs:
                inner.add(ir.Node("", "Identity", [value]))  # each output is a result of its own
                value = inner.nodes[-1].outputs[0]
            dtype = self._workspace.shapes[value].dtype
            value.type = None if dtype is None else ir.TensorType(dtype)
            graph.outputs.append(value)
        for node in inner.nodes:  # or else onnx-ir gives names that other scopes may have
            node.name = node.name or editor.node_names.fresh(node.op_type)
            for value in node.outputs:
                value.name = value.name or editor.value_names.fresh(node.op_type.lower())
        graph.extend(inner.nodes)
        return graph

    def call(
        self, operator: Operator | str, /, *inputs: Any, outputs: int = 0, **attrs: Any
    ) -> Any:
        """The result of a pack's operator. One that another pack declares is `domain::Name`."""
        if isinstance(operator, str):
            operator = self._declared(operator)
        imported = self._workspace.editor.opsets(self._graph).get(operator.domain)
        if imported not in (None, operator.version):
            raise Refusal(f"the model imports {operator.domain} at version {imported}")
        values = self._values(inputs, None)
        attributes = definition_of(operator).node_attributes(values, attrs)
        self._workspace.operators.add(operator)
        self._replacement.imports[operator.domain] = operator.version
        count = outputs or definition_of(operator).output_count
        node = ir.Node(operator.domain, operator.name, values, attributes, num_outputs=count)
        node.version = operator.version
        self._replacement.add(node)
        return node.outputs if outputs or count > 1 else node.outputs[0]

    def _declared(self, name: str) -> Operator:
        domain, _, op_type = name.rpartition("::")
        if not domain:
            raise TypeError(f"op.call takes what @operator declared, not the name {name!r}")
        if not (versions := self._workspace.operators.versions(domain, op_type)):
            raise Refusal(f"no pack declares {name}")
        imported = self._workspace.editor.opsets(self._graph).get(domain, 0)
        return versions.get(imported) or versions[max(versions)]

    def remake(self, node: ir.Node, /, *inputs: Any, **attrs: Any) -> Any:
        """The operator of `node` with its attributes, on other inputs."""
        form = self._workspace.forms.of(node, self._graph)
        if form is None:
            raise Refusal(f"{walk.operator_name(node)} has no fixed meaning here")
        attrs = form.given | attrs
        if len(node.outputs) > 1:
            attrs.setdefault("outputs", len(node.outputs))
        if operator := self._workspace.operator(node, form.opset):
            return self.call(operator, *inputs, **attrs)
        if node.domain:
            raise self._undeclared(node)
        if "axis" in form.defaults:  # its default has changed for some operators
            attrs.setdefault("axis", form.defaults["axis"])
        return self._standard(node.op_type, *inputs, **attrs)

    def fold(self, node: ir.Node, inputs: Sequence[Const | None], max_bytes: int) -> list[ir.Value]:
        """The results of `node` on constants; none if they are in doubt or over `max_bytes`."""
        workspace = self._workspace
        form = workspace.forms.of(node, self._graph)
        if form is None:
            return []
        facts = [workspace.shapes[value] for value in node.outputs]
        return list(map(detached, evaluation.evaluate(form, inputs, facts, max_bytes) or ()))

    def inline(self, node: ir.Node, body: ir.Graph | ir.Function | None = None) -> list[Any]:
        """The results of a copy of what `node` runs.

        That is `body`, one of its branches or the function that it calls; or else the reference
        body of its operator.
        """
        workspace = self._workspace
        if body is None:
            form = workspace.forms.of(node)
            operator = None if form is None else workspace.operator(node, form.opset)
            if form is None or operator is None:
                raise self._undeclared(node)
            return expand_body(self, definition_of(operator), form)
        if isinstance(body, ir.Function):
            attributes = {**body.attributes, **node.attributes}
            nodes, results = copy_body(workspace.editor, body.graph, node.inputs, attributes)
            self._replacement.imports |= body.opset_imports
        else:
            nodes, results = copy_body(workspace.editor, body, (), None)
        for new in nodes:
            self._replacement.add(new)
        return results

    def _undeclared(self, node: ir.Node) -> Refusal:
        name = walk.operator_name(node)
        if versions := self._workspace.operators.versions(node.domain, node.op_type):
            imported = self._workspace.editor.opsets(self._graph).get(node.domain)
            declared = " and ".join(map(str, sorted(versions)))
            return Refusal(f"{name} is declared at version {declared}, and not at {imported}")
        return Refusal(f"no pack declares {name}")

    def _standard(self, op_type: str, /, *inputs: Any, outputs: int = 0, **attrs: Any) -> Any:
        opset = self.opset
        schema, newest = schema_of("", op_type, opset), schema_of("", op_type, NEWEST_OPSET)
        if schema is None or newest is None or schema.deprecated:
            raise Refusal(f"opset {opset} has no {op_type}")
        variables = opset_forms.type_variables(newest)
        names = [variables[min(index, len(variables) - 1)][0] for index in range(len(inputs))]
        values = self._values(inputs, names)
        attrs = {name: value for name, value in attrs.items() if value is not None}
        count = outputs or max(schema.min_output, 1)
        attributes = opset_forms.adapt(self._workspace, schema, opset, values, attrs, count)
        node = ir.Node("", op_type, values, attributes, num_outputs=count)
        node.version = self._replacement.opset
        self._replacement.add(node)
        results = (self._replacement.folds and self._folded(node)) or node.outputs
        return tuple(results) if outputs or count > 1 else results[0]

    def _values(self, inputs: Sequence[Any], types: Sequence[str] | None) -> list[ir.Value | None]:
        """Plain numbers take the type of the input that shares their type variable."""
        inputs = [each.value if isinstance(each, Const) else each for each in inputs]
        inputs = [self._replacement.resolve(x) if isinstance(x, ir.Value) else x for x in inputs]
        types = types or [""] * len(inputs)
        values: list[ir.Value | None] = []
        for each, variable in zip(inputs, types):
            if isinstance(each, dims.Expr):
                raise Refusal("a size is not the same for every input")
            if each is not None and not isinstance(each, ir.Value):
                peers = [
                    self._workspace.shapes[other].dtype
                    for other, name in zip(inputs, types)
                    if isinstance(other, ir.Value) and variable and name == variable
                ]
                if peers and not any(peers):
                    raise Refusal("the type of an input is not known")
                each = self.constant(each, next(filter(None, peers), None))
            values.append(each)
        while values and values[-1] is None:
            values.pop()
        return values

    def _folded(self, node: ir.Node) -> list[ir.Value] | None:
        editor, form = self._workspace.editor, self._workspace.forms.of(node, self._graph)
        if form is None or not all(value is None or editor.const(value) for value in form.inputs):
            return None
        inputs = [None if value is None else editor.const(value) for value in form.inputs]
        if not self._replacement.fold_weights and any(
            _is_weight(const) and not is_detached(const.value) for const in inputs if const
        ):
            return None
        # A wider type may take more room, but a broadcast must not multiply the elements.
        # Padding weights to a size that a device wants adds some on purpose.
        elements = sum(const.size for const in inputs if const)
        facts = [self._workspace.shapes[value] for value in node.outputs]
        width = max((fact.dtype.numpy().itemsize for fact in facts if fact.dtype), default=1)
        limit = evaluation.MAX_HELD_BYTES if form.op == "Pad" else elements * width
        results = self.fold(node, inputs, max(limit, _SMALL_BYTES))
        if results:
            detach(self._replacement.nodes.pop())
        return results


def _is_weight(const: Const) -> bool:
    return const.size > 1 and const.dtype != np.int64


def expand_body(op: Builder, definition: OperatorDefinition, form: CanonicalOp) -> list[ir.Value]:
    """Build an operator's reference body with a node's own inputs and attributes."""
    inputs, attrs = definition.arguments(form)
    built = definition.body(op, *inputs, **attrs)
    if built is None:
        raise Refusal(f"{definition.label} has no reference body")
    results = built if isinstance(built, list | tuple) else [built]
    return [each.value if isinstance(each, Const) else each for each in results]
