"""Writing the reference bodies of packs' operators into the model."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, Refusal, Value, need
from passwright_standard._common.messages import named
from passwright_standard._common.partitions import is_partition
from passwright_standard.cleanup.inlining import inline_all
from passwright_standard.opset.ir_version import require_ir_version

_IR_WITH_FUNCTIONS, _IR_WITH_OVERLOADS = 8, 10
_MAX_DEPTH = 10  # of operators in the bodies of operators
_UNDECLARED = "no pack that is turned on gives a body for the operator"


class EmbedOperatorBodies(
    Pass, name="embed_operator_bodies", stage="finish", before=["remove_unused_opsets"]
):
    """Add the reference bodies of packs' operators as functions, so that any runtime can run them.

    Nodes keep their domain and type. Where attributes or shapes call for different bodies, each
    is an overload. In a partition each has a type of its own instead, such as `Name_v1`.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        renamed = _embed_in_partitions(model, context)
        bodies = _Bodies(model, context)
        # A caller may supply the shapes or attributes that a body needs.
        if bodies.need_inlining() and inline_all(model, context):
            bodies = _Bodies(model, context)
        _warn_of(context, bodies.missing)
        if unreachable := bodies.unreachable():
            context.warn(
                f"{named(unreachable)} became standard operators, "
                "since onnxruntime cannot call an overload from inside a function"
            )
        for node in unreachable:
            function = bodies.of_node[node]
            if context.rewrite(node, functools.partial(_inlined, node, function)):
                del bodies.of_node[node]
        called_inside = {bodies.of_node.get(node) for node in bodies.in_functions}
        for operator, variants in bodies.by_operator().items():
            wants_plain = len(variants) == 1 or variants[0] in called_inside
            is_plain = wants_plain and operator not in bodies.overloads_only
            _add(model, variants, first_is_plain=is_plain)
        for node, function in bodies.of_node.items():
            node.overload = function.overload
        if overloaded := [node for node in bodies.of_node if node.overload]:
            context.warn(
                f"{named(overloaded)} call overloads, which need onnxruntime 1.27; "
                "older versions may run another overload without an error"
            )
        return renamed + len(bodies.of_node) + len(unreachable)


class _Bodies:
    """The function for each node that needs one. Nodes with equal bodies share it."""

    def __init__(self, model: ir.Model, context: Context) -> None:
        self.of_node: dict[ir.Node, ir.Function] = {}
        self.missing: dict[str, list[ir.Node]] = collections.defaultdict(list)  # by the reason
        # A function without an overload would also be called by the nodes that got no body.
        self.overloads_only = {key[:2] for key in model.functions if not key[2]}
        self._context = context
        functions = [each for each in model.functions.values() if not is_partition(each)]
        self.in_functions = dict.fromkeys(
            node for function in functions for node in context.nodes(function.graph)
        )
        by_bytes: dict[bytes, ir.Function] = {}
        for node in (*context.nodes(model.graph), *self.in_functions):
            if not _needs_body(model, node):
                continue
            try:
                function = _function(node, model, context)
            except Refusal as refusal:
                self.missing[str(refusal)].append(node)
                self.overloads_only.add((node.domain, node.op_type))
                continue
            self.of_node[node] = by_bytes.setdefault(_bytes(function), function)

    def by_operator(self) -> dict[tuple[str, str], list[ir.Function]]:
        """The variants of each operator. One that is called inside a function comes first."""
        found: dict[tuple[str, str], list[ir.Function]] = collections.defaultdict(list)
        for node in sorted(self.of_node, key=lambda node: node not in self.in_functions):
            variants = found[node.domain, node.op_type]
            if self.of_node[node] not in variants:
                variants.append(self.of_node[node])
        return found

    def unreachable(self) -> list[ir.Node]:
        """The nodes in functions that would need an overload, which onnxruntime ignores there."""
        variants = self.by_operator()
        return [
            node
            for node in self.in_functions
            if node in self.of_node
            if self.of_node[node] is not variants[node.domain, node.op_type][0]
            or (node.domain, node.op_type) in self.overloads_only
        ]

    def need_inlining(self) -> bool:
        refused = (node for nodes in self.missing.values() for node in nodes)
        return bool(self.unreachable()) or any(
            node in self.in_functions and self._context.is_declared(node) for node in refused
        )


def _embed_in_partitions(model: ir.Model, context: Context) -> int:
    """A partition must stay whole, and onnxruntime cannot call an overload from inside it."""
    bodies: dict[ir.Node, ir.Function] = {}
    missing: dict[str, list[ir.Node]] = collections.defaultdict(list)
    for call in filter(is_partition, context.nodes(model.graph)):
        partition = model.functions.get(call.op_identifier())
        if partition is None or not any(_needs_body(model, node) for node in partition):
            continue
        # Only a copy at the call knows its constants, and it gets shapes only if they are in use.
        context.fact(call.outputs[0])
        with context.dry_run(call, opset=model.opset_imports.get(""), fold_weights=False) as op:
            copies = _copies_of(partition, op.inline(call, partition))
            for node in (node for node in copies if _needs_body(model, node)):
                try:
                    need(context.is_declared(node), _UNDECLARED)
                    bodies[node] = _Body(copies[node], op, context).function()
                except Refusal as refusal:
                    missing[str(refusal)].append(node)
    _warn_of(context, missing)
    by_bytes: dict[bytes, ir.Function] = {}
    numbers: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
    for node, body in bodies.items():
        function = by_bytes.setdefault(_bytes(body), body)
        if function is body:
            while body.name == node.op_type or body.identifier() in model.functions:
                body.name = f"{node.op_type}_v{next(numbers[node.op_type])}"
            model.functions[body.identifier()] = body
        node.op_type = function.name
    if bodies:
        context.refresh()
    return len(bodies)


def _copies_of(function: ir.Function, results: Sequence[Value]) -> dict[ir.Node, ir.Node]:
    """For each of the function's nodes in order, its copy, given the results of the copies."""
    copied = dict(zip(function.outputs, results))
    copies = {}
    for node in reversed(function):
        found = (copied[value].producer() for value in node.outputs if value in copied)
        if (copy := next(found, None)) is not None:
            copies[node] = copy
            copied |= {old: new for old, new in zip(node.inputs, copy.inputs) if old and new}
    return dict(reversed(copies.items()))


def _needs_body(model: ir.Model, node: ir.Node) -> bool:
    return not (onnx.defs.has(node.op_type, node.domain) or node.op_identifier() in model.functions)


def _warn_of(context: Context, missing: Mapping[str, Sequence[ir.Node]]) -> None:
    for reason, nodes in missing.items():
        context.warn(f"no body was embedded for {named(nodes)}: {reason}")


def _bytes(function: ir.Function) -> bytes:
    return ir.serde.serialize_function(function).SerializeToString()


def _inlined(node: ir.Node, function: ir.Function, op: Builder) -> list[Value]:
    return op.inline(node, function)


def _add(model: ir.Model, variants: Sequence[ir.Function], *, first_is_plain: bool) -> None:
    """Add an operator's functions, each under an overload that is free."""
    numbers = itertools.count(1)
    for function in variants:
        may_be_plain = first_is_plain and function is variants[0]
        while function.identifier() in model.functions or not (function.overload or may_be_plain):
            function.overload = f"v{next(numbers)}"
        model.functions[function.identifier()] = function
        require_ir_version(model, _IR_WITH_OVERLOADS if function.overload else _IR_WITH_FUNCTIONS)


def _function(node: ir.Node, model: ir.Model, context: Context) -> ir.Function:
    """The node's reference body. Weights stay its inputs, so that equal layers share it."""
    need(context.is_declared(node), _UNDECLARED)
    with context.dry_run(node, opset=model.opset_imports.get(""), fold_weights=False) as op:
        return _Body(node, op, context).function()


class _Body:
    """A copy, in standard operators only, of what the builder makes for one node."""

    def __init__(self, node: ir.Node, op: Builder, context: Context) -> None:
        self._node, self._op, self._context = node, op, context
        self._inputs = [Value(name=f"input{index}") for index in range(len(node.inputs))]
        self._copies: dict[Value | None, Value | None] = dict(zip(node.inputs, self._inputs))
        self._copies[None] = None
        self._nodes: list[ir.Node] = []

    def function(self) -> ir.Function:
        node = self._node
        outputs: list[Value] = []
        results = self._op.inline(node)
        need(len(results) >= len(node.outputs), "the body has fewer results than the node")
        for result in results[: len(node.outputs)]:
            copy = self._copy(result, 0)
            need(copy, "the body omits one of the node's results")
            if copy is None or copy.producer() is None or copy in outputs:
                [copy] = self._emit("Identity", [copy], [], 1)
            outputs.append(copy)
        graph = ir.Graph(
            self._inputs, outputs, nodes=self._nodes, opset_imports={"": self._op.opset}
        )
        attributes = [ir.Attr(n, ir.AttributeType.UNDEFINED, None) for n in sorted(node.attributes)]
        return ir.Function(node.domain, node.op_type, graph=graph, attributes=attributes)

    def _copy(self, value: Value | None, depth: int) -> Value | None:
        if value in self._copies or value is None:
            return self._copies[value]
        source = value.producer()
        if const := self._context.const(value):
            tensor = ir.Tensor(const.numpy(), const.tensor.dtype)
            [self._copies[value]] = self._emit("Constant", [], [ir.AttrTensor("value", tensor)], 1)
            return self._copies[value]
        need(source is not None and source.graph is None, "the body reads an outer value")
        assert source is not None
        need(not self._context.subgraphs(source), "the body has subgraphs")
        results: Sequence[Value | None]
        if source.domain:
            need(depth < _MAX_DEPTH, "the body calls operators without end")
            results = [self._copy(each, depth + 1) for each in self._op.inline(source)]
        else:
            inputs = [self._copy(each, depth) for each in source.inputs]
            attributes = list(source.attributes.values())
            results = self._emit(source.op_type, inputs, attributes, len(source.outputs))
        self._copies.update(zip(source.outputs, results))
        return self._copies[value]

    def _emit(
        self, op_type: str, inputs: list[Value | None], attributes: list[ir.Attr], count: int
    ) -> Sequence[Value]:
        name = f"{op_type.lower()}{len(self._nodes)}"
        outputs = [Value(name=f"{name}_{index}") for index in range(count)]
        self._nodes.append(ir.Node("", op_type, inputs, attributes, outputs=outputs, name=name))
        return outputs
