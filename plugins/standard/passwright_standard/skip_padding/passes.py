"""The passes that skip the padding of an encoder's inputs."""

import onnx_ir as ir

from passwright import Context, Pass, Refusal, UsageError, need
from passwright_standard.skip_padding.encoder import Encoder
from passwright_standard.skip_padding.groups import without_padding
from passwright_standard.skip_padding.masks import HIDDEN

_RECOGNITIONS = [
    "recognize_attention",
    "recognize_rotary_embedding",
    "recognize_layer_normalization",
    "recognize_rms_normalization",
    "recognize_gelu",
]
_BRINGS = ["assume_nonempty", "recognize_attention", "restore_intermediates"]
_DONE = "passwright.skips_padding"  # in the model's metadata, for a second run
_OLDEST_OPSET = 11


class SkipPadding(
    Pass,
    name="skip_padding",
    stage="fuse",
    after=_RECOGNITIONS,
    before=["*"],
    brings=_BRINGS,
    kind="other",
    improves="compute",
):
    """Do no work for the tokens that an encoder's attention mask hides.

    The outputs then have unspecified, finite values at those positions.
    """

    def run(self, model: ir.Model, context: Context) -> int:
        if _DONE in model.metadata_props:
            return 0
        try:
            return _skip(model, Encoder(model.graph, context), context)
        except Refusal as refusal:
            raise UsageError(f"cannot skip padding: {refusal}") from None


class SkipUnreadPadding(
    Pass,
    name="skip_unread_padding",
    stage="fuse",
    after=[*_RECOGNITIONS, "skip_padding"],
    before=["*"],
    brings=_BRINGS,
    kind="other",
    improves="compute",
):
    """Skip an encoder's padding if no output depends on it, as with a pooled embedding."""

    def run(self, model: ir.Model, context: Context) -> int:
        if _DONE in model.metadata_props or not len(model.graph):
            return 0
        try:
            is_on_cpu = context.runtime.partition(":")[2].lower() in ("", "cpu")
            need(context.target.is_onnxruntime and is_on_cpu, "a Loop pays only on a CPU")
            encoder = Encoder(model.graph, context)
            need(not encoder.open_outputs, "an output has values at padded positions")
            return _skip(model, encoder, context)
        except Refusal as refusal:
            context.refuse(model.graph[-1], str(refusal))
            return 0


def _skip(model: ir.Model, encoder: Encoder, context: Context) -> int:
    need(model.opset_imports[""] >= _OLDEST_OPSET, f"it needs opset {_OLDEST_OPSET}; use --opset")
    present = set(context.nodes())
    with context.edit().at_end() as op:
        replacements = without_padding(op, encoder)
    # What a target does not run of the encoder itself is decomposed later.
    own = {node.op_type for node in encoder.nodes if context.why_illegal(node)}
    added = [node for node in context.nodes() if node not in present and node.op_type not in own]
    if objection := next(filter(None, map(context.why_illegal, added)), None):
        _remove_unused(model.graph, context)
        raise Refusal(objection)
    for value in encoder.open_outputs:
        context.declare_unspecified(value.name or "", encoder.mask.name or "")
    for old, new in replacements.items():
        context.replace(old, new)
    model.graph.sort()
    _remove_unused(model.graph, context)
    model.metadata_props[_DONE] = encoder.mask.name or ""
    context.assume(f"attention scores differ by less than {HIDDEN:g} before masking")
    context.note(f"no work is done for the tokens where {encoder.mask.name!r} is 0")
    return len(encoder.nodes)


def _remove_unused(graph: ir.Graph, context: Context) -> None:
    context.refresh()
    for node in list(reversed(graph)):
        context.remove(node)
