"""How precisely a model computes each output, judged by the nodes that the output depends on."""

from __future__ import annotations

import enum

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._ir.validation import callees_first
from passwright._run.workspace import Workspace

HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


class Precision(enum.Flag):
    """The kinds of arithmetic behind a value."""

    SINGLE = enum.auto()
    HALF = enum.auto()
    QUANTIZED = enum.auto()
    SATURATED = enum.auto()
    """The value is a Sigmoid's, which kernels compute to a last bit of 1, however small it is."""


def relative_tolerance(precision: Precision) -> float:
    """A quantizer adds nothing: on equal inputs it gives equal codes."""
    if Precision.HALF in precision:
        return 2e-2
    return 1e-3 if precision else 1e-6


def absolute_tolerance(precision: Precision) -> float:
    return 2.0**-22 if Precision.SATURATED in precision else 0.0


def precisions(workspace: Workspace) -> dict[ir.Value, Precision]:
    """For every value that a node of the main graph gives."""
    functions, found = workspace.model.functions, dict[ir.Value, Precision]()
    of_functions: dict[object, Precision] = {}

    def of_type(value: ir.Value) -> Precision:
        dtype = workspace.shapes[value].dtype
        if dtype in HALF_TYPES:
            # Weights that are only stored in half precision lose nothing when they are read.
            return Precision(0) if workspace.editor.const(value) else Precision.HALF
        return Precision.SINGLE if dtype in (ir.DataType.FLOAT, None) else Precision(0)

    def of_node(node: ir.Node) -> Precision:
        if node.op_type in ("Shape", "Size"):
            return Precision(0)
        result = Precision(0)
        if workspace.traits(node) & (Trait.QUANTIZES | Trait.QUANTIZED):
            result = Precision.QUANTIZED
        form = workspace.forms.of(node)
        if form and form.attr("stash_type") == ir.DataType.FLOAT:
            result |= Precision.SINGLE  # a normalization of doubles computes in float32
        for value in filter(None, node.inputs):
            result |= found.get(value, Precision(0)) | (of_type(value) & Precision.SINGLE)
        if Trait.MOVES_DATA not in workspace.traits(node):
            result &= ~Precision.SATURATED
        if node.op_type in ("Sigmoid", "HardSigmoid") and Precision.SINGLE in result:
            result |= Precision.SATURATED
        for graph in walk.subgraphs(node):
            result |= of_graph(graph)
        if functions and (key := node.op_identifier()) in functions:
            result |= of_functions[key]
        return result

    def of_graph(graph: ir.Graph) -> Precision:
        for node in graph:
            inherited = of_node(node)
            found.update({value: inherited | of_type(value) for value in node.outputs})
        result = Precision(0)
        for value in graph.outputs:
            result |= found.get(value, Precision(0))
        return result

    for function in callees_first(workspace.model):
        of_functions[function.identifier()] = of_graph(function.graph)
    of_graph(workspace.model.graph)
    return found
