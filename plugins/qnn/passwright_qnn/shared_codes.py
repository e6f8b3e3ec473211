"""The provider knows a quantized constant by its name, and gives all its readers one scale."""

import collections

import onnx_ir as ir

from passwright import Context, Pass, Value


class UnshareCodes(Pass, name="qnn.unshare_codes", stage="finish", before=["partition"]):
    """Copy each constant that several DequantizeLinear nodes read with different scales."""

    def run(self, model: ir.Model, context: Context) -> int:
        meanings: dict[Value, dict[object, list[ir.Node]]] = collections.defaultdict(dict)
        for node in context.nodes(model.graph):
            codes = node.inputs[0] if node.op_type == "DequantizeLinear" else None
            if codes is not None and context.const(codes):
                meanings[codes].setdefault(_meaning(context, node), []).append(node)
        count = 0
        for codes, readers in meanings.items():
            known = context.const(codes)
            assert known is not None
            for nodes in list(readers.values())[1:]:
                name = context.fresh_name(codes.name or "codes")
                copy = Value(name=name, const_value=ir.Tensor(known.numpy(), name=name))
                model.graph.register_initializer(copy)
                for node in nodes:
                    node.replace_input_with(0, copy)
                count += 1
        return count


def _meaning(context: Context, node: ir.Node) -> object:
    parameters = [(context.const(each), each) for each in node.inputs[1:]]
    contents = [known.numpy().tobytes() if known else each for known, each in parameters]
    return (*contents, context.attr(node, "axis"))
