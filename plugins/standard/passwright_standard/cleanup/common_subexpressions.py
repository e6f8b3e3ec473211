"""Computing or storing the same thing once."""

import collections
from collections.abc import Callable, Hashable, Iterable

import onnx_ir as ir

from passwright import Const, Context, Pass, Trait, Value, traits
from passwright_standard._common.fingerprints import fingerprint
from passwright_standard._common.scopes import in_scope_order
from passwright_standard.folding.tied_weights import tie_transposed_copies

_MAX_ATTRIBUTE_BYTES = 1024  # of a tensor that is compared


class EliminateCommonSubexpression(
    Pass,
    name="eliminate_common_subexpression",
    stage="simplify",
    after=["*", "eliminate_duplicate_initializer"],
    kind="nop",
    complete=True,
    improves="compute",
):
    """Merge nodes with the same operator, inputs and attributes.

    Random nodes, unknown operators and quantizers stay apart.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        count = 0
        for node, seen in in_scope_order(model, context):
            key = _key(context, node)
            twin = None if key is None else seen.get(key)
            if twin is None or twin.graph is None:
                seen[key] = node
            elif context.is_pure(node) and not _must_stay(model, context, node):
                count += context.rewrite(node, lambda op, twin=twin: twin.outputs)  # type: ignore[misc]
        return count


def _must_stay(model: ir.Model, context: Context, node: ir.Node) -> bool:
    """An output may need an Identity, which is no better than a Constant and is for tensors."""
    return any(
        node.op_type in ("Identity", "Constant")
        or context.fact(value).dtype is None
        or "" not in model.opset_imports
        for value in filter(context.is_exposed, node.outputs)
    )


def _key(context: Context, node: ir.Node) -> Hashable | None:
    known = traits(node)
    # Backends read a quantizer with a given scale as belonging to the operator beside it.
    if known & (Trait.QUANTIZES | Trait.DEQUANTIZES) and len(node.inputs) > 1:
        return None
    attributes: list[Hashable] = []
    for name, attr in node.attributes.items():
        if (
            isinstance(attr.value, ir.Graph)
            or attr.type is ir.AttributeType.GRAPHS
            or attr.is_ref()
        ):
            return None
        if attr.type is ir.AttributeType.TENSOR:
            tensor = attr.value
            if tensor.dtype == ir.DataType.STRING or tensor.nbytes > _MAX_ATTRIBUTE_BYTES:
                return None
            attributes.append((name, tensor.dtype, tuple(tensor.shape), tensor.tobytes()))
        elif attr.type is ir.AttributeType.TENSORS:
            return None
        else:
            attributes.append((name, repr(attr.value)))  # which tells -0.0 from 0.0
    commutes = Trait.COMMUTATIVE in known and len(node.inputs) == 2
    inputs = frozenset(node.inputs) if commutes else node.inputs
    present = tuple(bool(value.name) for value in node.outputs)
    return node.op_identifier(), inputs, frozenset(attributes), present


class EliminateDuplicateInitializer(
    Pass,
    name="eliminate_duplicate_initializer",
    stage="simplify",
    after=["*"],
    kind="nop",
    complete=True,
    improves="memory",
):
    """Merge initializers with the same type, shape and bytes.

    A large transposed copy of an embedding becomes a Transpose, which runtimes compute as they load
    the model.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        count = 0
        for graph in context.graphs():
            values = [
                value for value in graph.initializers.values() if not _is_spoken_for(context, value)
            ]
            groups = [[const for const in map(context.const, values) if const is not None]]
            # Each test reads more than the last, and most weights are told apart by the first two.
            for test in (lambda c: (c.dtype, c.shape), lambda c: c.head().tobytes(), fingerprint):
                groups = [part for group in groups for part in _split(group, test) if len(part) > 1]
            for first, *others in groups:
                for other in others:
                    context.replace(other.value, first.value)
                    count += 1
        return count + tie_transposed_copies(model.graph, context)


def _is_spoken_for(context: Context, value: Value) -> bool:
    """Qualcomm's provider gives all readers of one quantized constant the same scale."""
    is_codes = any(n.op_type == "DequantizeLinear" and not place for n, place in value.uses())
    return context.is_exposed(value) or not value.uses() or (is_codes and _is_small(context, value))


def _is_small(context: Context, value: Value) -> bool:
    """Large weights are equal because they are tied, and small ones by chance."""
    const = context.const(value)
    return const is not None and const.ndim < 2


def _split(group: Iterable[Const], test: Callable[[Const], Hashable]) -> Iterable[list[Const]]:
    parts = collections.defaultdict(list)
    for const in group:
        parts[test(const)].append(const)
    return parts.values()
