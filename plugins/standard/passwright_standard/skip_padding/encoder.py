"""Finding the nodes that can run on a selection of the rows and tokens."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from passwright import Context, Refusal, Trait, Value, const, describe, inputs, need, shape, traits
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.skip_padding.masks import bias_of, find_mask
from passwright_standard.skip_padding.readers import Reading, reading_of
from passwright_standard.skip_padding.roles import (
    Factor,
    Roles,
    axis_of,
    is_attention,
    is_unmerged,
    size_of,
    spread,
    token_axes,
)


class Encoder:
    """The attentions of the main graph, with all that follows them token by token.

    It raises `Refusal` if a padded position could reach a real one, or an output without tokens.
    """

    def __init__(self, graph: ir.Graph, context: Context) -> None:
        self._graph, self._context = graph, context
        self.attentions = [node for node in graph if is_attention(node)]
        need(self.attentions, "no attention in float32 was recognized in the main graph")
        self.mask, self._at_padding = find_mask(graph, self.attentions, context)
        self.roles: dict[Value, Roles] = {}  # of the results of its nodes
        self.operands: dict[ir.Node, list[Roles]] = {}  # its nodes, with the roles of their inputs
        self.readings: list[Reading] = []
        self.shape_nodes: list[ir.Node] = []  # which ask for the shape of one of its values
        self.exits: dict[Value, None] = {}  # its values that are read from outside
        self.anchor = self._start(self.attentions[0])  # an input that has all rows and tokens
        self._grow()
        self.nodes = [node for node in graph if node in self.operands]
        self.open_outputs = [value for value in graph.outputs if value in self.roles]
        self.exits |= dict.fromkeys(self.open_outputs)
        self._check_boundary()

    def _start(self, first: ir.Node) -> tuple[Value, Roles]:
        """Take in the first attention, and the way back from it to its projections."""
        rows, _, tokens, _ = shape(first.outputs[0])
        need(tokens != 1, "there is only one token")
        roles: Roles = (
            () if rows == 1 else (Factor("rows", rows),),
            (),
            (Factor("tokens", tokens),),
            (),
        )
        pending: list[tuple[Value, Roles]] = [(first.outputs[0], roles)]
        entries = []
        while pending:
            value, roles = pending.pop()
            node = value.producer()
            if node in self.operands:
                continue
            if node is None or not self._try_to_add(node, {value: roles}):
                need(node is not first, f"{describe(first)} does not attend within one sequence")
                entries.append((value, roles))
                continue
            found = [(x, own) for x, own in zip(inputs(node)[:3], self.operands[node]) if x]
            # Of an operation with tables, such as a rotation, only the data is followed.
            data = [(x, own) for x, own in found if _count(own) == _count(roles) and not const(x)]
            data = data if node is first else data[:1]
            (entries if Trait.LAYER in traits(node) else pending).extend(data)
        whole = [each for each in entries if is_unmerged(each[1]) and _has_sizes(*each)]
        need(whole, "the first attention's input has no axes of its own for rows and tokens")
        return whole[0]

    def _try_to_add(self, node: ir.Node, known: dict[Value, Roles]) -> bool:
        try:
            self._add(node, known)
        except Refusal:
            return False
        return True

    def _add(self, node: ir.Node, known: dict[Value, Roles]) -> None:
        before, after = spread(node, known)
        states_sizes = token_axes(node).states_sizes
        for value, roles in zip(node.outputs, after):
            need(_has_sizes(value, roles), f"{node.op_type} may broadcast the tokens or rows")
            is_fixed = all(role or isinstance(n, int) for role, n in zip(roles, shape(value)))
            is_rebuilt = standard_name(node) in (
                "Reshape",
                "Expand",
                "Flatten",
                "Squeeze",
                "Identity",
            )
            need(
                not states_sizes or (is_rebuilt and is_fixed), f"{node.op_type} states other sizes"
            )
        if is_attention(node):
            is_self = all(axis_of(each, "tokens") == [2] for each in before[:3])
            need(is_self and _has_sizes(operand(node, 1), before[1]), "Attention has other keys")
            need(is_unmerged(after[0]), "Attention has the rows merged with the heads")
        self.operands[node] = before
        self.roles.update(zip(node.outputs, after))

    def _grow(self) -> None:
        inside = _ancestors(self.attentions)
        behind: set[Value | None] = set()  # the values that are computed from the encoder's results
        deciding: list[Value | None] = []
        for node in self._graph:
            read = [value for value in self._read_by(node) if value in self.roles]
            if read and standard_name(node) == "Shape":
                self.shape_nodes.append(node)
            elif (
                read
                and node not in inside
                and (found := reading_of(node, self.roles, self._at_padding))
            ):
                self.readings.append(found[0])
                deciding.append(found[1])
                self.exits |= dict.fromkeys(read)
                behind.update(node.outputs)
            elif read:
                try:
                    self._add(node, self.roles)
                except Refusal as refusal:
                    reason = str(refusal).removeprefix(f"{node.op_type} ")
                    raise Refusal(f"{describe(node)} reads padding, and {reason}") from None
            elif not behind.isdisjoint(self._read_by(node)):
                behind.update(node.outputs)
        for value in [*deciding, *(each for node in self.operands for each in node.inputs)]:
            need(value not in behind, f"{value and value.name!r} feeds pooled tokens back to them")

    def _read_by(self, node: ir.Node) -> Iterator[Value | None]:
        yield from node.inputs
        for graph in self._context.subgraphs(node):
            yield from (value for inner in self._context.nodes(graph) for value in inner.inputs)

    def _check_boundary(self) -> None:
        for node in self.attentions:
            need(node in self.operands, f"{describe(node)} belongs to another encoder")
            need(bias_of(node) not in self.roles, f"{describe(node)} has a mask made of the tokens")
        for node in self.nodes:
            for value, roles in zip(inputs(node), self.operands[node]):
                is_plain = value in self.roles or is_unmerged(roles)
                need(is_plain, f"{describe(node)} reads a value whose rows are merged with more")
        for value in [*self.exits, *(operand(node) for node in self.shape_nodes)]:
            roles = self.roles[value]
            is_fixed = all(role or isinstance(n, int) for role, n in zip(roles, shape(value)))
            is_plain = is_unmerged(roles) or value not in self.exits
            need(
                is_fixed and is_plain, f"{value.name!r} has no axes of its own for rows and tokens"
            )
        for value in self.open_outputs:
            roles = self.roles[value]
            is_aligned = axis_of(roles, "tokens") == [1] and axis_of(roles, "rows") in ([], [0])
            need(is_aligned, f"the output {value.name!r} does not start with [batch, tokens]")
        for value in self.roles:
            is_kept = self._context.is_exposed(value) and not value.is_graph_output()
            need(not is_kept, f"{value.name!r} is to be kept")


def _count(roles: Roles) -> int:
    return sum(bool(factor.kind) for role in roles for factor in role)


def _has_sizes(value: Value, roles: Roles) -> bool:
    """Whether the axes are sure to have all rows and tokens, and not one that is broadcast."""
    return all(not role or size_of(role) == size for role, size in zip(roles, shape(value)))


def _ancestors(nodes: Iterable[ir.Node]) -> set[ir.Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.predecessors()
    return found
