"""Bringing a model into the range of opsets that suits a runtime."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, UsageError, applied_passes


class ChooseOpset(
    Pass,
    name="choose_opset",
    stage="prepare",
    after=["convert_opset", "cut_graph", "pin_shapes", "keep_values", "freeze_initializers"],
    kind="replace",
):
    """Convert a model to the nearest opset in a range, for a target that takes or prefers those.

    An opset that the user has asked for stays. So does one that cannot be converted, with a
    warning.
    """

    lowest: Annotated[int | None, "The opset to which an older model is raised"] = None
    highest: Annotated[int | None, "The opset to which a newer model is lowered"] = None

    def run(self, model: ir.Model, context: Context) -> int:
        opset = model.opset_imports.get("")
        if opset is None or "convert_opset" in applied_passes(model):
            return 0
        wanted = max(opset, self.lowest or opset)
        wanted = min(wanted, self.highest or wanted)
        if wanted != opset:
            try:
                context.run("convert_opset", version=wanted)
            except UsageError as refusal:
                context.warn(f"the model stays at opset {opset}: {refusal}")
        return 0  # the changes count as the conversion's
