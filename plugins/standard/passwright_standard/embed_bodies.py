"""Writing the reference bodies of packs' operators into the model."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, Value, need
from passwright_standard._common.messages import named
from passwright_standard.opset.ir_version import require_ir_version

_IR_WITH_FUNCTIONS, _IR_WITH_OVERLOADS = 8, 10
_MAX_DEPTH = 10  # of operators in the bodies of operators


class EmbedOperatorBodies(
    Pass, name="embed_operator_bodies", stage="finish", before=["remove_unused_opsets"]
):
    """Add the reference bodies of packs' operators as functions, so that any runtime can run them.

    Nodes keep their domain and type. Where attributes or shapes call for different bodies, each
    is an overload.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        functions: dict[tuple[str, str], dict[bytes, ir.Function]] = collections.defaultdict(dict)
        calls: dict[ir.Node, ir.Function] = {}
        bare = []
        for node in context.nodes():
            if onnx.defs.has(node.op_type, node.domain) or node.op_identifier() in model.functions:
                continue
            if (function := _function(node, context)) is None:
                bare.append(node)
                continue
            text = ir.serde.serialize_function(function).SerializeToString()
            calls[node] = functions[node.domain, node.op_type].setdefault(text, function)
        for variants in functions.values():
            _add(model, list(variants.values()))
        for node, function in calls.items():
            node.overload = function.overload
        if bare:
            context.warn(f"no pack that is turned on gives a body for {named(bare)}")
        return len(calls)


def _add(model: ir.Model, variants: Sequence[ir.Function]) -> None:
    numbers = iter(range(1, len(variants) + len(model.functions) + 1))
    for function in variants:
        while function.identifier() in model.functions or (variants[1:] and not function.overload):
            function.overload = f"v{next(numbers)}"
        model.functions[function.identifier()] = function
        needed = _IR_WITH_OVERLOADS if function.overload else _IR_WITH_FUNCTIONS
        require_ir_version(model, needed)


def _function(node: ir.Node, context: Context) -> ir.Function | None:
    found: list[ir.Function] = []

    def copy(op: Builder) -> None:
        found.append(_Body(node, op, context).function())
        need(False, "its body goes into a function")

    if not context.is_declared(node):
        return None
    # A body that reads the data of its weights fails on the first try, and then gets them.
    with _weights_hidden(node, context), contextlib.suppress(AttributeError):
        context.rewrite(node, copy)
    if not found:
        context.rewrite(node, copy)
    return found[0] if found else None


@contextlib.contextmanager
def _weights_hidden(node: ir.Node, context: Context) -> Iterator[None]:
    """Feed a node through Identity for a moment, so that no weight is folded into its body."""
    graph, inputs, screens = node.graph, node.inputs, []
    assert graph is not None
    for index, value in enumerate(inputs):
        const = context.const(value)
        if const and const.size > 1 and const.dtype.name != "int64":
            name = context.fresh_name("weight")
            screens.append(ir.Node("", "Identity", [value], outputs=[Value(name=name)], name=name))
            graph.insert_before(node, screens[-1])
            node.replace_input_with(index, screens[-1].outputs[0])
    try:
        yield
    finally:
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        graph.remove(screens, safe=True)


class _Body:
    """A copy, in standard operators only, of what the builder makes for one node."""

    def __init__(self, node: ir.Node, op: Builder, context: Context) -> None:
        self._node, self._op, self._context = node, op, context
        self._inputs = [Value(name=f"input{index}") for index in range(len(node.inputs))]
        self._copies: dict[Value | None, Value | None] = dict(zip(node.inputs, self._inputs))
        self._copies[None] = None
        self._nodes: list[ir.Node] = []

    def function(self) -> ir.Function:
        node, outputs = self._node, list[Value]()
        results = self._op.inline(node)
        need(len(results) >= len(node.outputs), "its body has too few results")
        for result in results[: len(node.outputs)]:
            copy = self._copy(result, 0)
            need(copy, "its body omits a result")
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
        need(source is not None and source.graph is None, "its body reads a value from outside")
        assert source is not None
        need(not self._context.subgraphs(source), "its body has subgraphs")
        results: Sequence[Value | None]
        if source.domain:
            need(depth < _MAX_DEPTH, "its body has no end")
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
