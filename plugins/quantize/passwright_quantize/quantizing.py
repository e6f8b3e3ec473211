"""Finding a plan or taking the given one, carrying it out, and telling the user."""

import msgspec
import onnx_ir as ir

from passwright import Context
from passwright_quantize import plans
from passwright_quantize.devices.plans import carry_out as write_groups
from passwright_quantize.devices.search import search as search_groups
from passwright_quantize.search import Goal, search

_NAMED = 3  # of the most sensitive layers


def quantize(model: ir.Model, context: Context, request: Goal | plans.QuantizationPlan) -> int:
    """Returns the number of layers that it has quantized."""
    find_plan = search_groups if context.target.qdq else search
    plan = find_plan(model, context, request) if isinstance(request, Goal) else request
    context.report(plans.KEY, msgspec.to_builtins(plan))
    if not plan.quantized:
        context.warn(_why_float(plan))
        return 0
    (write_groups if plan.form == "groups" else plans.carry_out)(plan, model, context)
    if context.decoding:
        context.decoding.declare_kl(plan.declared_error)
    else:
        context.declare_error(plan.declared_error)
    context.note(_summary(plan) + (", as the plan records" if plan is request else ""))
    if plan.bits == 4 and (plan.time_ratio or 0) > 1:
        context.warn("int4 is slower than float on these samples; it pays for one token at a time")
    return len(plan.quantized)


def _why_float(plan: plans.QuantizationPlan) -> str:
    known = {step.node or step.name: step.sensitivity for step in plan.layers if step.sensitivity}
    worst = sorted(known, key=known.__getitem__, reverse=True)[:_NAMED]
    listed = ", ".join(f"{name} ({_figure(plan, known[name])})" for name in worst)
    sensitive = f"; the most sensitive nodes are {listed}" if worst else ""
    return f"the model stays float: {plan.reason}{sensitive}"


def _figure(plan: plans.QuantizationPlan, error: float) -> str:
    if plan.metric != plans.L2:
        return f"{error:.3g}"
    return f"{100 * error:.3g}%" if error < 0.99 else "100% or more"


def _summary(plan: plans.QuantizationPlan) -> str:
    what, where = ("KL divergence", "texts") if plan.metric == plans.KL else ("error", "samples")
    facts = [
        f"{what} {_figure(plan, plan.error)} on {plan.samples.get('held_out')} held-out {where}"
    ]
    if agreed := [
        (e.top1, e.predictions or 0) for e in plan.outputs.values() if e.top1 is not None
    ]:
        share, count = min(agreed)
        counted = f" on {count} prediction{'s' * (count > 1)}" if count else ""
        facts += [f"top-1 agreement {share:.1%}{counted}"]
    facts += [f"{plan.time_ratio:.2f} of the time"] if plan.time_ratio else []
    facts += [f"{plan.size_ratio:.2f} of the weights' size"]
    layers = f"{len(plan.quantized)} of {len(plan.layers)} layers"
    if plan.form == "groups":
        wide = sum("16" in step.recipe for step in plan.layers)
        layers = f"{len(plan.quantized)} of {len(plan.layers)} nodes, {wide} of them to 16 bits"
    if plan.bits == 4:
        layers += f", {sum('blocks4' in step.recipe for step in plan.layers)} of them to 4 bits"
    return f"quantized {layers}: {', '.join(facts)}"
