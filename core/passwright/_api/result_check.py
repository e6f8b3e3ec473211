"""The check that every result gets before it is handed over. It needs no runtime and no weights."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from passwright._analysis.failing_branches import seems_to_fail
from passwright._debug.bisection import Blame, Replay, shapes_interface
from passwright._io import checking
from passwright._ir import walk
from passwright._rewrite.body_inference import open_workspace
from passwright._run.legality import INTERMEDIATE_DOMAIN
from passwright._support.errors import ModelError, Picklable, UsageError


class InvalidResult(Picklable, ir.passes.PassError):
    def __init__(self, problem: str, blame: Blame) -> None:
        super().__init__(f"the result is not valid: {problem}\nthe first bad one is {blame}")
        self.blame = blame


def check_result(model: ir.Model, replay: Callable[[], Replay], *, is_final: bool) -> str | None:
    """Raise if the result fails a check that the input passes; else return what both fail.

    A model that `is_final` may not hold intermediate operators either.
    """
    if is_final and (node := _intermediate(model)) is not None:
        run = replay()
        if _intermediate(run.original) is None:
            problem = f"{walk.describe(node)} is an intermediate operator, which no runtime has"
            raise InvalidResult(
                problem, run.first_bad(lambda state: bool(_intermediate(state.model)))
            )
    problems = checking.problems_with(model)
    if not problems:
        return None
    run = replay()
    earlier = checking.problems_with(run.original)
    for check in (check for check in problems if check not in earlier):
        _refuse_impossible_request(run)
        blame = run.first_bad(lambda state, check=check: _fails(state.model, check))  # type: ignore[misc]
        raise InvalidResult(problems[check], blame)
    refuse_if_broken(run.original)
    check, problem = next(iter(earlier.items()))
    return f"the input fails {check}, and so does the result: {problem}"


def refuse_if_broken(model: ir.Model) -> None:
    """Raise for an input that no runtime could run. Many that ONNX objects to do run."""
    if fault := _certain_fault(model):
        problem = checking.problem_with(model)
        raise ModelError(f"the model is not valid: {fault}" + (f" ({problem})" if problem else ""))


def _refuse_impossible_request(run: Replay) -> None:
    """No pass is to blame if the model cannot run at the sizes that the user has pinned."""
    if not any(shapes_interface(run.plan.info(each.pass_name)) for each in run.rewrites):
        return
    if fault := _certain_fault(run.state_after(run.first_comparable()).model):
        raise UsageError(f"the model cannot run at the sizes that were given: {fault}")


def _certain_fault(model: ir.Model) -> str | None:
    workspace = open_workspace(model)
    for node in model.graph:
        branches = walk.subgraphs(node) if walk.operator_name(node) == "If" else []
        if any(len(branch.outputs) != len(node.outputs) for branch in branches):
            return f"{walk.describe(node)} has other outputs than its branches"
        if seems_to_fail(workspace.shapes, workspace.forms, node):
            return f"{walk.describe(node)} cannot run on the shapes of its inputs"
    return None


def _fails(model: ir.Model, check: str) -> bool:
    return checking.problem_with(model, [check]) is not None


def _intermediate(model: ir.Model) -> ir.Node | None:
    if INTERMEDIATE_DOMAIN not in model.opset_imports:
        return None
    nodes = (node for node in walk.nodes(model) if node.domain == INTERMEDIATE_DOMAIN)
    return next((node for node in nodes if node.op_identifier() not in model.functions), None)
