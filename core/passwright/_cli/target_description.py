"""Describing a target: what it turns on, what it runs, and within which limits."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence

from passwright._analysis.custom_ops import Operator
from passwright._device_ops.declaration import Kernel, kernel_definition
from passwright._plugins.catalog import Catalog
from passwright._targets.inheritance import ancestors
from passwright._targets.target import Target, operator_names


def target_text(catalog: Catalog, name: str) -> str:
    entry, target = catalog.target(name), catalog.whole_target(name)
    family = [entry.target, *ancestors(entry.target, catalog.target_named).values()]
    lowest, highest = target.opsets
    opsets = [f"from {lowest}"] * bool(lowest) + [f"up to {highest}"] * bool(highest)
    fields = {
        "pack": entry.pack,
        "includes": target.includes,
        "runtime": target.runtime,
        "opsets": " ".join(opsets),
        "computes in": [*target.dtypes, *target.quantized],
        "adds": target.add,
        "skips": target.skip,
        "sets": [f"{key}={value!r}" for key, value in target.settings.items()],
        "flags": list(target.flags),
        "runs": operator_names(each for each in target.runs or () if isinstance(each, str)),
    }
    lines = [target.name, "", *([target.doc, ""] if target.doc else [])]
    for label, value in fields.items():
        if text := value if isinstance(value, str) else ", ".join(value or ()):
            lines += textwrap.wrap(
                text, 100, initial_indent=f"{label + ':':13}", subsequent_indent=" " * 13
            )
    sections = {
        "kernels": [line for each in target.runs or () for line in _kernel_lines(each)],
        "avoids": [f"{operators}: {why}" for operators, why in target.avoids.items()],
        "refuses a node if": [line for each in family for line in _limits(each)],
    }
    for title, items in sections.items():
        lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
    return "\n".join(lines)


def _kernel_lines(entry: object) -> Iterator[str]:
    if not isinstance(entry, Operator):
        return
    summary = (entry.__doc__ or "").partition("\n")[0]
    yield f"{entry.domain}::{entry.name}: {summary}".removesuffix(": ")
    if isinstance(entry, Kernel):
        definition = kernel_definition(entry)
        yield from (f"    {'; '.join(each.text.splitlines())}" for each in definition.variants)
        yield from (f"    not if {reason}" for reason in _reasons(definition.conditions))


def _limits(target: Target) -> Iterator[str]:
    if target.tensors:
        yield from _reasons(target.tensors) or [_summary(target.tensors)]
    for operators, condition in target.conditions.items():
        for reason in _reasons(condition) or [_summary(condition)]:
            yield f"{textwrap.shorten(operators, 40, placeholder=' ...')}: {reason}"


def _summary(condition: Callable[..., object]) -> str:
    name = getattr(condition, "__name__", "a condition")
    return (condition.__doc__ or "").partition("\n")[0] or f"{name} does not hold"


def _reasons(condition: Callable[..., object]) -> Sequence[str]:
    """The texts of a function's calls of `need`, if its source is at hand."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(condition)))
    except (OSError, TypeError, SyntaxError):
        return []
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    reasons = (c.args[1] for c in calls if ast.unparse(c.func).endswith("need") and c.args[1:])
    return [_as_text(reason) for reason in reasons]


def _as_text(reason: ast.expr) -> str:
    if isinstance(reason, ast.JoinedStr):
        return "".join(map(_as_text, reason.values))
    return str(reason.value) if isinstance(reason, ast.Constant) else "..."
