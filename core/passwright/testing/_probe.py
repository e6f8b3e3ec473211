"""Finding what a runtime refuses or computes wrongly, one small model at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Literal

import onnx_ir as ir

from passwright._api.optimizer import optimize
from passwright._inputs.arrays import Style
from passwright._inputs.feeds import FeedMaker
from passwright._io import text
from passwright._io.loading import as_model
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._rewrite.body_inference import open_workspace
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import DeviceUnused, Runtime, RuntimeFailure, Unavailable
from passwright._runtime.session import Session
from passwright._support.errors import UsageError
from passwright._verify.comparison import Tolerance, difference
from passwright._verify.onnxruntime_fixups import avoid_saturation
from passwright.testing._probe_cases import probe_cases

_TOLERANCE, _HALF_TOLERANCE = Tolerance(1e-3, 1e-5), Tolerance(2e-2, 1e-3)


@dataclasses.dataclass(frozen=True)
class ProbeFault:
    """A case that a runtime gets wrong. `operator` is that of the model's last node."""

    name: str
    operator: str
    problem: Literal["refuses", "differs"]
    detail: str


def probe(
    runtime: str | Runtime,
    cases: Mapping[str, str] | None = None,
    *,
    opsets: Iterable[int] = (18,),
    target: str | None = None,
    runtime_options: Mapping[str, str] | None = None,
) -> list[ProbeFault]:
    """Run small models in a runtime, and list those that it refuses or that differ in onnxruntime.

    `cases` maps names to models in ONNX text, and is `probe_cases()` by default. A graph without a
    header is tried at each of `opsets` at which onnxruntime takes it. With `target`, the runtime
    gets each model as optimized for that target, so that only the faults that remain are listed.
    A node that a device leaves to the CPU counts as refused, unless `target` is given.
    """
    if isinstance(runtime, Runtime):
        backend = Backend(runtime, settings=runtime_options or {})
    else:
        backend = catalog_of(default_registry()).backend(runtime, runtime_options)
    opsets, faults = list(opsets), []
    for name, source in (probe_cases() if cases is None else cases).items():
        has_header = source.lstrip().startswith("<")
        headers = (
            [""] if has_header else [f'<ir_version: 8, opset_import: ["" : {n}]>' for n in opsets]
        )
        for header, opset in zip(headers, opsets):
            model = as_model(text.parse(header + source, "onnxtxt"))
            _name_nodes(model)
            label = f"{name} at opset {opset}" if headers[1:] else name
            try:
                fault = _fault(
                    label, model, backend, target, must_run=cases is not None and not headers[1:]
                )
            except Unavailable as error:
                raise UsageError(str(error)) from None
            faults += [fault] if fault else []
    return faults


def _name_nodes(model: ir.Model) -> None:
    """As exporters do. A provider that tracks nodes by name may fuse only those that have one."""
    for index, node in enumerate(model.graph.all_nodes()):
        node.name = f"{node.op_type}_{index}"


def _fault(
    name: str, model: ir.Model, backend: Backend, target: str | None, *, must_run: bool
) -> ProbeFault | None:
    maker = FeedMaker(open_workspace(model), {}, seed=0)
    sizes, operator = maker.sizes.completed({}), model.graph[-1].op_type
    feeds = [maker.generated(sizes, Style.ORDINARY, turn) for turn in (0, 1)]
    reference = model.clone()
    avoid_saturation(reference)
    try:
        with Session(reference, backend.reference, optimize=False) as session:
            expected = [session.run(feed) for feed in feeds]
    except RuntimeFailure as error:
        if must_run or isinstance(error, Unavailable):
            raise UsageError(f"onnxruntime cannot run the case {name!r}: {error}") from None
        return None
    if target is not None:
        optimize(model, target=target)
    try:
        with Session(model, backend, threads=1) as session:
            actual, placement = [session.run(feed) for feed in feeds], session.placement
    except DeviceUnused as error:
        return None if target else ProbeFault(name, operator, "refuses", str(error))
    except Unavailable:
        raise
    except RuntimeFailure as error:
        return ProbeFault(name, operator, "refuses", str(error))
    tolerance = _HALF_TOLERANCE if placement.is_half_precision else _TOLERANCE
    for wanted, found in zip(expected, actual):
        for output in wanted:
            if problem := difference(wanted[output], found.get(output), tolerance).problem:
                return ProbeFault(name, operator, "differs", problem)
    if placement.on_cpu and not target:
        detail = f"{backend} leaves {placement.fallbacks()} to the CPU"
        return ProbeFault(name, operator, "refuses", detail)
    return None
