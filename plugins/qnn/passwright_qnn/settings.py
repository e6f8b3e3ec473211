"""The pass that takes the pack's settings."""

from typing import Annotated

import onnx_ir as ir

from passwright import CombinedTarget, Context, Pass, Trait, traits
from passwright_qnn import chips

_RMS_NORMALIZATION = 23  # the first opset with it; in its formula, the squares overflow in float16


class Settings(
    Pass,
    name="qnn.settings",
    stage="prepare",
    after=["cut_graph", "make_dynamic", "pin_shapes"],
    before=["choose_opset"],
    brings=["partition"],
):
    """Note the chip in the model's metadata, and choose whether to compile for it."""

    chip: Annotated[chips.Chip, "the chip to compile and verify for"] = chips.DEFAULT
    context: Annotated[bool, "write the compiled context, as EPContext nodes"] = False

    def passes_to_skip(self, target: CombinedTarget) -> list[str]:
        # Otherwise the provider finds its partitions itself, as it loads the model.
        return [] if self.context else ["partition", "compile_partitions"]

    def run(self, model: ir.Model, context: Context) -> int:
        sizes = [n for value in model.graph.inputs for n in context.fact(value).shape or ()]
        if not all(isinstance(size, int) for size in sizes):
            context.warn("the NPU takes only fixed shapes; pin them with --input-shape or --pin")
        is_random = any(Trait.RANDOM in traits(node) for node in context.nodes())
        # From opset 22 on, onnxruntime has no kernels for random numbers.
        if any(map(_is_mean_square, context.nodes())) and not is_random:
            lowest = context.graph_attrs.get("lowest_opset", 0)
            context.graph_attrs["lowest_opset"] = max(lowest, _RMS_NORMALIZATION)
        is_new = model.metadata_props.get(chips.CHIP_KEY) != self.chip
        model.metadata_props[chips.CHIP_KEY] = self.chip
        return int(is_new)


def _is_mean_square(node: ir.Node) -> bool:
    """As in an RMS normalization. That of a layer normalization is of a difference."""
    square = next(iter(node.predecessors()), None) if node.op_type == "ReduceMean" else None
    if square is None or square.op_type not in ("Pow", "Mul"):
        return False
    return not any(source.op_type == "Sub" for source in square.predecessors())
