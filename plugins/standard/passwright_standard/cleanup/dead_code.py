"""Removing what nothing uses."""

import onnx_ir as ir

from passwright import Builder, Context, Pass, RulePass, Value, rule


class EliminateDeadend(
    Pass,
    name="eliminate_deadend",
    stage="simplify",
    before=["*"],
    kind="nop",
    complete=True,
    improves="compute",
):
    """Remove nodes whose results nothing reads."""

    def run(self, model: ir.Model, context: Context) -> int:
        return sum(context.remove(node) for node in reversed(list(context.nodes())))


class EliminateUnusedInitializer(
    Pass,
    name="eliminate_unused_initializer",
    stage="finish",
    kind="nop",
    complete=True,
    improves="memory",
):
    """Remove initializers that nothing reads, unless callers may feed them."""

    def run(self, model: ir.Model, context: Context) -> int:
        values = [value for graph in context.graphs() for value in graph.initializers.values()]
        return sum(map(context.remove, values))


class RemoveUnusedOpsets(
    Pass,
    name="remove_unused_opsets",
    stage="finish",
    after=["remove_unused_functions"],
    kind="nop",
    complete=True,
):
    """Remove the imports of domains that no node uses. The default domain stays."""

    def run(self, model: ir.Model, context: Context) -> int:
        used = {"", *(node.domain for node in context.nodes())}
        used |= {function.domain for function in model.functions.values()}
        unused = model.opset_imports.keys() - used
        for domain in unused:
            del model.opset_imports[domain]
        return len(unused)


class ExtractConstantToInitializer(
    Pass,
    name="extract_constant_to_initializer",
    stage="simplify",
    before=["*"],
    kind="nop",
    complete=True,
    improves="memory",
):
    """Store the values of Constant nodes as initializers."""

    def run(self, model: ir.Model, context: Context) -> int:
        count = 0
        for node in context.nodes(model.graph):  # functions have no initializers
            const = context.const(node.outputs[0]) if node.op_type == "Constant" else None
            if const is None or context.is_exposed(const.value) or not const.value.uses():
                continue
            if "value_ints" not in node.attributes or const.size <= 16:  # a list is more compact
                context.replace(const.value, Value(const_value=const.tensor))
                count += 1
        return count


class EliminateIdentity(RulePass, name="eliminate_identity", stage="simplify", kind="nop"):
    """Remove Identity, unless both of its ends are part of the interface."""

    @rule("Identity(x)")
    def identity(self, op: Builder, x: Value) -> Value:
        """Identity(x) → x"""
        return x
