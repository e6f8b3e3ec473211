"""Bringing a model into the range of opsets that its targets take."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, UsageError, applied_passes
from passwright_standard.opset.conversion import ConvertOpset


class ChooseOpset(
    Pass,
    name="choose_opset",
    stage="prepare",
    after=["convert_opset", "cut_graph", "pin_shapes", "keep_values", "freeze_initializers"],
    kind="replace",
):
    """Convert a model to the nearest opset in the range that the targets take.

    An earlier pass can ask for a newer opset in the graph attribute `lowest_opset`. An older opset
    stays if the user has asked for it, or with a warning if it cannot be converted. One that is too
    new for a target is an error.
    """

    lowest: Annotated[int | None, "The opset to which an older model is raised"] = None
    highest: Annotated[int | None, "The opset to which a newer model is lowered"] = None

    def run(self, model: ir.Model, context: Context) -> int:
        asked = context.graph_attrs.pop("lowest_opset", None)
        if (opset := model.opset_imports.get("")) is None:
            return 0
        lowest, highest = context.target.opsets
        wanted = max(filter(None, (opset, lowest, self.lowest, asked)))
        wanted = min(filter(None, (wanted, highest, self.highest)))
        if "convert_opset" in applied_passes(model):
            if highest is not None and opset > highest:
                raise UsageError(f"the target takes opsets up to {highest}, and not {opset}")
            return 0
        if wanted == opset or context.is_skipped("convert_opset"):
            return 0
        try:
            return ConvertOpset(version=wanted).run(model, context)
        except UsageError as refusal:
            if wanted < opset:
                raise UsageError(f"the target takes opsets up to {wanted}: {refusal}") from None
            context.warn(f"the model stays at opset {opset}: {refusal}")
            return 0
