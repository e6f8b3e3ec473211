"""Deciding what becomes of each node in another opset, without changing the model."""

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from passwright import Builder, Context, Refusal, Value, const, fact, need
from passwright_standard.opset import kernels, schemas, withdrawn
from passwright_standard.opset.source import Convert, SourceNode
from passwright_standard.opset.table import conversion_between

Rebuilt = tuple[SourceNode, Convert]


class OpsetPlan:
    """Nodes whose operator is the same in both opsets are in none of its lists.

    With `needs_kernels`, a node is also refused if onnxruntime could not run what becomes of it.
    """

    def __init__(self, context: Context, target: int, needs_kernels: bool) -> None:
        self._context, self._target, self._needs_kernels = context, target, needs_kernels
        self.rebuilt: list[Rebuilt] = []
        self.staying: dict[ir.Node, list[str]] = {}  # with the attributes that they must drop
        self.refused: dict[ir.Node, str] = {}  # with the reason
        self.obstacles: dict[ir.Node, str] = {}  # to decomposing those
        for node, opset in standard_nodes(context):
            try:
                change = self._try(node, opset, node)
            except Refusal as refusal:
                self.refused[node] = str(refusal)
                continue
            if isinstance(change, list):
                self.staying[node] = change
            elif change is not None:
                self.rebuilt.append(change)

    def need_convertible(self, part: ir.Node, opset: int, whole: ir.Node) -> None:
        """Refuse a node of a decomposition of `whole`, if it could not be converted."""
        if not (part.domain or self._context.subgraphs(part)):  # the next plan sees into those
            self._try(part, opset, whole)

    def _try(self, node: ir.Node, opset: int, place: ir.Node) -> Rebuilt | list[str] | None:
        """How to build the node again, or else the attributes to drop, if its operator changes."""
        if _is_unchanged(node.op_type, opset, self._target):
            self._need_kernels([node])
            return None
        self._context.fact(node.outputs[0])  # shapes are inferred now, under the old opset
        with self._context.dry_run(place, opset=self._target) as op:
            old = SourceNode.read(node, opset, self._context)
            convert = _conversion(old, op.opset)
            schemas.need_known(node, opset, op.opset)
            references = [attr.name for attr in node.attributes.values() if attr.is_ref()]
            if convert and references:
                raise Refusal(f"the attribute {references[0]!r} comes from the function's caller")
            if convert and (results := convert(op, old)) is not None:
                results = [results] if isinstance(results, Value) else results
                _need_same_results(op, node, results, self._context)
                self._need_kernels(_sources(results, node))
                return old, convert
            surplus = schemas.surplus_attributes(node, opset, op.opset)
        self._need_kernels([node])
        return surplus

    def _need_kernels(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes if self._needs_kernels else ():
            kernels.need_kernel(node, self._target, self._context)


def _sources(results: Sequence[Value], replaced: ir.Node) -> Iterator[ir.Node]:
    """The new nodes that compute these results."""
    pending: list[Value | None] = list(results)
    while pending:
        value = pending.pop()
        node = value.producer() if value and value not in replaced.inputs else None
        if node is not None and node.graph is None:
            yield node
            pending += node.inputs


def standard_nodes(context: Context) -> Iterator[tuple[ir.Node, int]]:
    """Each node of the standard domain, with the opset of its graph or function."""
    for graph in context.roots():
        if "" in graph.opset_imports:
            opset = graph.opset_imports[""]
            yield from ((node, opset) for node in context.nodes(graph) if not node.domain)


def _is_unchanged(op_type: str, source: int, target: int) -> bool:
    if op_type in withdrawn.OPERATORS:
        return not source < withdrawn.WITHDRAWN_IN <= target
    return schemas.version_of(op_type, source) == schemas.version_of(op_type, target)


def _conversion(old: SourceNode, target: int) -> Convert | None:
    if old.op_type == "DynamicSlice":
        return withdrawn.dynamic_slice
    if schemas.schema_at(old.op_type, old.opset) is None:
        return None  # onnxruntime takes some, such as LayerNormalization, before ONNX has them
    return conversion_between(old.op_type, old.opset, target)


def _need_same_results(
    op: Builder, node: ir.Node, results: Sequence[Value], context: Context
) -> None:
    """Refuse now what the engine would refuse when half of the model is converted."""
    for old, new in zip(node.outputs, results):
        before, after = fact(old), fact(new)
        same_type = None in (before.dtype, after.dtype) or before.dtype == after.dtype
        need(same_type, f"{node.op_type}'s result would have another type")
        if before.shape is not None and after.shape is not None:
            same_sizes = len(before.shape) == len(after.shape) and all(
                a == b
                for a, b in zip(before.shape, after.shape)
                if isinstance(a, int) and isinstance(b, int)
            )
            need(same_sizes, f"{node.op_type}'s result would have another shape")
        if op.opset < 9 and context.is_exposed(old) and (known := const(new)):
            need(known.dtype.kind == "f", "Constant gives only floats before opset 9")
