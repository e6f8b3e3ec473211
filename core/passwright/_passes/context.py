"""What the framework offers a running pass."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Protocol, TypeVar

import onnx_ir as ir

from passwright._analysis import failing_branches
from passwright._analysis.custom_ops import Operator
from passwright._analysis.state import State, state_of
from passwright._analysis.unspecified import UNSPECIFIED
from passwright._inputs.feeds import FeedMaker
from passwright._inputs.search import InputSearch
from passwright._ir import walk
from passwright._ir.canonical_ops import schema_of
from passwright._ir.const import Const, is_detached
from passwright._ir.traits import Trait
from passwright._passes.decoding import DECODING, Decoding
from passwright._rewrite import commit, driver
from passwright._rewrite.builder import Builder
from passwright._rewrite.decomposition import Decomposer
from passwright._rewrite.editing import Edit
from passwright._rewrite.flops import count_flops
from passwright._rewrite.replacement import Replacement
from passwright._rewrite.rules import CompiledRule, Rule, compiled
from passwright._run.journal import Miss, Rewrite
from passwright._run.report import RESERVED_KEYS
from passwright._run.workspace import Workspace
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.samples import Samples
from passwright._runtime.session import Session
from passwright._shapes.dims import Dim, Undecided
from passwright._shapes.facts import Fact
from passwright._shapes.input_sizes import InputSizes
from passwright._support.errors import CannotCheck, Refusal
from passwright._targets.combination import CombinedTarget
from passwright._targets.target import Target

_Analysis = TypeVar("_Analysis")
_NONEMPTY = "no input has an empty dimension"


class Host(Protocol):
    """What runs a pass, and runs other passes for it."""

    @property
    def evaluator(self) -> Evaluator: ...

    @property
    def samples(self) -> Samples: ...

    @property
    def target(self) -> CombinedTarget: ...

    @property
    def decompositions(self) -> Sequence[CompiledRule]: ...

    @property
    def kernel_rules(self) -> Sequence[CompiledRule]: ...

    def skip(self, names: Sequence[str]) -> None: ...

    def is_skipped(self, name: str) -> bool: ...

    def progress(self, name: str, message: str) -> None: ...

    def simplify(self) -> int: ...

    def run_pass(self, name: str, attrs: Mapping[str, Any]) -> int: ...


class Context:
    """Shapes, safe edits, graph attributes and messages for one run of one pass.

    After editing the model directly, call `refresh` before asking anything more.
    """

    def __init__(self, workspace: Workspace, pass_name: str, host: Host) -> None:
        self._workspace, self._pass_name, self._host = workspace, pass_name, host
        workspace.context = self

    @property
    def graph_attrs(self) -> MutableMapping[str, Any]:
        """Facts that callers and passes attach to the model. They are never saved in it."""
        return self._workspace.model.graph.meta

    def graphs(self) -> list[ir.Graph]:
        """The main graph, the functions' bodies, and every subgraph, each after its parent."""
        return list(walk.graphs(self._workspace.model))

    def roots(self) -> list[ir.Graph]:
        """The main graph and the functions' bodies."""
        return walk.roots(self._workspace.model)

    def nodes(self, graph: ir.Graph | None = None) -> Iterator[ir.Node]:
        """The nodes in and under `graph`, or all, in order. Those removed meanwhile are skipped."""
        found = walk.nodes(self._workspace.model) if graph is None else walk.nodes_under(graph)
        return (node for node in list(found) if node.graph is not None)

    def subgraphs(self, node: ir.Node) -> list[ir.Graph]:
        return walk.subgraphs(node)

    def fact(self, value: ir.Value | Const) -> Fact:
        """The type, symbolic shape and content of a value, as far as they are known."""
        return self._workspace.shapes[value]

    def rounding_matters(self, value: ir.Value) -> str | None:
        """Why a change in the last bit of a value could change the outputs much, if it could."""
        return self._workspace.rounding.reason(value)

    def analysis(self, make: Callable[[ir.Model, Context], _Analysis]) -> _Analysis:
        """`make(model, context)`, which is kept until the model changes."""
        return self._workspace.pack_analysis(make, lambda: make(self._workspace.model, self))

    def rules_out(self, node: ir.Node, branch: ir.Graph) -> bool:
        """Whether the model is sure to fail if the If `node` takes `branch`."""
        return failing_branches.rules_out(
            self._workspace.shapes, self._workspace.forms, node, branch
        )

    def const(self, value: ir.Value | None) -> Const | None:
        """The value as a constant, if it is one."""
        return None if value is None else self._workspace.editor.const(value)

    def inputs(self, node: ir.Node) -> Sequence[ir.Value | None]:
        """A node's inputs in the newest form of its operator, as rules see them."""
        form = self._workspace.forms.of(node)
        return node.inputs if form is None else form.inputs

    def attr(self, node: ir.Node, name: str) -> Any:
        """The value of an attribute, or else its default, or else None."""
        form = self._workspace.forms.of(node)
        return None if form is None else form.attr(name)

    def is_pure(self, node: ir.Node) -> bool:
        """Whether the node is known to give the same results for the same inputs."""
        form = self._workspace.forms.of(node)
        is_random = Trait.RANDOM in self._workspace.traits(node)
        if form is None or is_random or (form.op == "Dropout" and len(form.inputs) > 2):
            return False
        known = schema_of(node.domain, node.op_type, form.opset) or self.is_declared(node)
        return bool(known) and all(
            self.is_pure(inner) for graph in walk.subgraphs(node) for inner in graph
        )

    def is_declared(self, item: ir.Node | ir.Function) -> bool:
        """Whether a pack that is turned on declares the operator of a node or a function."""
        name = item.op_type if isinstance(item, ir.Node) else item.name
        return bool(self._workspace.operators.versions(item.domain, name))

    @property
    def operators(self) -> list[Operator]:
        """Those that the packs which are turned on declare."""
        return list(self._workspace.operators)

    def is_exposed(self, value: ir.Value) -> bool:
        """Whether a value is an output of its graph, or is to be kept under its name."""
        return self._workspace.editor.is_exposed(value)

    def keep(self, value: ir.Value) -> None:
        """Protect an inner value from being fused away or renamed."""
        self._workspace.editor.keep(value)

    def rewrite(
        self, node: ir.Node, build: Callable[[Builder], Any], *, rounds: bool = False
    ) -> bool:
        """Replace a node's results by what `build(op)` returns, as a rule would.

        Returns False, with nothing changed, if `build` or the engine refuses.
        """
        try:
            commit.attempt(
                self._workspace,
                node.outputs[:1],
                build,
                label=(self._pass_name, None),
                rounds=rounds,
            )
        except Refusal as refusal:
            self.refuse(node, str(refusal))
            return False
        return True

    def edit(self, model: ir.Model | None = None, *, copy: bool = False) -> Edit:
        """For adding nodes anywhere in the model or in another one, or in a `copy` of either."""
        workspace = self._workspace
        if copy:
            return Edit.of_copy(workspace.model if model is None else model, workspace.operators)
        if model is None or model is workspace.model:
            return Edit(workspace, self._pass_name)
        return Edit.of(model, workspace.operators)

    def apply(self, rules: Iterable[Rule], *, largest_first: bool = False) -> int:
        """Apply rules until none fires, and return the number of rewrites.

        With `largest_first`, a rule that matches more nodes wins over one that overlaps it.
        """
        entries = [driver.Entry(self._pass_name, None, compiled(rule)) for rule in rules]
        return driver.sweep(self._workspace, entries, largest_first=largest_first).total()

    @property
    def target(self) -> CombinedTarget:
        """What the result is for: all the chosen targets, merged."""
        return self._host.target

    @property
    def targets(self) -> Sequence[Target]:
        """The same as `target.members`."""
        return self.target.members

    def select_kernels(self) -> int:
        """Put the chosen targets' kernels in place of what they match, the largest first."""
        entries = [driver.Entry(self._pass_name, None, rule) for rule in self._host.kernel_rules]
        return driver.sweep(self._workspace, entries, largest_first=True).total()

    def why_illegal(self, node: ir.Node) -> str | None:
        """Why a chosen target cannot run the node, or None if all of them can."""
        return self._workspace.legality.objection(node)

    def decompose(
        self,
        node: ir.Node,
        condition: Callable[[ir.Node], object] | None = None,
        *,
        exact: bool = False,
    ) -> str | None:
        """Replace a node by legal ones, with the packs' decompositions; or else say why not.

        Each new node must also pass `condition`. With `exact`, no approximation is used.
        """
        rules = [rule for rule in self._host.decompositions if not (exact and rule.error)]
        decomposer = Decomposer(self._workspace, rules, self._pass_name, condition)
        described = walk.describe(node)
        try:
            rule = decomposer.decompose(node)
        except Refusal as refusal:
            return str(refusal)
        journal = self._workspace.journal
        journal.rules[self._pass_name, rule.name].changes += 1
        journal.record(Rewrite(self._pass_name, rule.name, (described,)))
        return None

    def flops(self, node: ir.Node) -> Dim | None:
        """The arithmetic of one run of the node, with two for a multiply-add, if it is known."""
        return count_flops(self._workspace, node)

    @property
    def state(self) -> Sequence[State]:
        """The inputs that the model's outputs feed at the next step, such as a key/value cache."""
        return state_of(self._workspace.model, lambda: self._workspace.shapes)

    @property
    def decoding(self) -> Decoding | None:
        """The loop in which the model generates text, if it comes from a folder that has one."""
        return self.graph_attrs.get(DECODING)

    @property
    def samples(self) -> Samples:
        """The inputs of `--samples`. Each is read when it is asked for; `label(i)` names it."""
        return self._host.samples

    def generated_samples(self, count: int = 3) -> list[Feed]:
        """Ordinary inputs that the model accepts, as `--verify` makes them, if any are found."""
        try:
            with self.load(reference=True, optimize=False) as session:
                search = InputSearch(FeedMaker(self._workspace, {}, seed=0), session.run)
                return [run.feed for run in search.ordinary(count)]
        except (CannotCheck, RuntimeFailure):
            return []

    @property
    def runtime(self) -> str:
        """The runtime that the result is for, as `NAME` or `NAME:DEVICE`."""
        return str(self._host.evaluator.backend)

    def evaluate(
        self,
        values: Sequence[ir.Value],
        samples: Iterable[Feed] | None = None,
        model: ir.Model | None = None,
    ) -> Iterator[list[Any]]:
        """For each sample, the arrays that these values of the model, or of a copy, now have.

        A value inside If, Loop or Scan gives a list, with an array for each time it was computed.
        """
        chosen = self.samples if samples is None else samples
        owner = self._workspace.model if model is None else model
        return self._host.evaluator.values(self._workspace, owner, values, chosen)

    def load(
        self,
        model: ir.Model | None = None,
        *,
        optimize: bool = True,
        threads: int | None = None,
        reference: bool = False,
    ) -> Session:
        """The model, or an edited copy of it, loaded in the runtime that the result is for.

        With `reference`, it is loaded in onnxruntime on the CPU instead.
        """
        chosen = self._workspace.model if model is None else model
        return self._host.evaluator.load(
            self._workspace, chosen, optimize=optimize, threads=threads, reference=reference
        )

    def declare_error(self, bound: float) -> None:
        """State that the pass is lossy: each float output may have this relative L2 error."""
        self._workspace.journal.allow_error(self._pass_name, bound)

    def declare_unspecified(self, output: str, mask: str) -> None:
        """State that an output may have any finite values where a mask, which is an input, is 0.

        The mask's axes are the first ones of the output.
        """
        self.graph_attrs[UNSPECIFIED] = {**self.graph_attrs.get(UNSPECIFIED, {}), output: mask}

    def report(self, key: str, data: Any) -> None:
        """Add a section, of plain numbers, text, lists and dictionaries, to the report."""
        if key in RESERVED_KEYS:
            raise ValueError(f"the report has a section {key!r} of its own")
        self._workspace.journal.details[key] = json.loads(json.dumps(data))

    @contextlib.contextmanager
    def dry_run(
        self, node: ir.Node, *, opset: int | None = None, fold_weights: bool = True
    ) -> Iterator[Builder]:
        """A builder for the place of `node`, whose nodes are thrown away at the end.

        It writes operators as `opset` has them, if that is given. Without `fold_weights`, an
        operator on one of the model's weights stays a node.
        """
        commit.check_unprotected(self._workspace, [node])
        scratch = Replacement(self._workspace, walk.graph_of(node), opset, fold_weights)
        try:
            yield Builder(scratch)
        except Undecided as error:
            raise Refusal(str(error)) from None
        finally:
            scratch.discard()

    def fold(self, node: ir.Node, inputs: Sequence[Const | None], max_bytes: int) -> list[ir.Value]:
        """As the builder's `fold`. The results enter the model only through a rewrite."""
        op = Builder(Replacement(self._workspace, walk.graph_of(node)))
        return op.fold(node, inputs, max_bytes)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Have the users of `old` read `new`, and remove what nothing needs any more.

        A constant that is in no graph yet is stored, under the name of `old`.
        """
        editor = self._workspace.editor
        new = editor.replace(old, new, inherit=is_detached(new))
        for listener in self._workspace.listeners if old.producer() else ():
            listener(self._pass_name, None, list(filter(None, [old.producer()])), [])
        if (rounding := self._workspace.rounding_so_far) is not None:
            rounding.inherit(old, new)
        if (producer := old.producer()) is not None:
            editor.prune([producer])
        else:
            self.remove(old)

    def remove(self, unused: ir.Node | ir.Value) -> int:
        """Remove a node or an initializer if nothing needs it, and then what only it needed."""
        editor = self._workspace.editor
        if isinstance(unused, ir.Node):
            return editor.prune([unused])
        return int(not editor.is_needed(unused) and editor.drop_initializer(unused))

    def fresh_name(self, stem: str) -> str:
        """A name that no value in any scope has."""
        return self._workspace.editor.value_names.fresh(stem)

    def refresh(self) -> None:
        self._workspace.reset()

    def simplify(self) -> int:
        """Run the pipeline's `simplify` stage again now, to tidy up after a lowering.

        It leaves alone the nodes that earlier passes have made since the `fuse` stage.
        """
        self.refresh()
        return self._host.simplify()

    def run(self, name: str, /, **attrs: Any) -> int:
        """Run another pass now, unless the user has skipped it, and return its changes."""
        self.refresh()
        return self._host.run_pass(name, attrs)

    def skip(self, *names: str) -> None:
        """Leave these passes out of the rest of this run. It is meant for the stage `prepare`."""
        self._host.skip(names)

    def is_skipped(self, name: str) -> bool:
        """Whether the user, a target or another pass has left this pass out."""
        return self._host.is_skipped(name)

    def progress(self, message: str) -> None:
        """Say what a pass that takes long is doing."""
        self._host.progress(self._pass_name, message)

    def refuse(self, node: ir.Node, reason: str) -> None:
        """Say why the pass left a node alone, for `explain`."""
        journal = self._workspace.journal
        if journal.explain == self._pass_name:
            journal.misses[None, node] = Miss(self._pass_name, "", (walk.describe(node),), reason)

    def assume(self, assumption: str) -> None:
        """State what the pass took for granted, for the summary and the report."""
        self._workspace.journal.assumptions[assumption] = None

    def assume_nonempty(self, sparing: Iterable[tuple[ir.Value, int]] = ()) -> None:
        """From here on, assume that no input has an empty dimension.

        `sparing` names the (input, axis) pairs that may be, such as the length of a cache.
        """
        keys = InputSizes.keys(self._workspace.model.graph.inputs)
        spared = {keys[pair] for pair in sparing if pair in keys}
        if assumed := frozenset(keys.values()) - spared:
            self.assume(f"{_NONEMPTY}, caches aside" if spared else _NONEMPTY)
            self._workspace.nonempty = assumed
            self.refresh()

    def note(self, message: str) -> None:
        """Tell the user something that is no cause for concern, in the summary and the report."""
        self._workspace.journal.notes[message] = None

    def warn(self, message: str) -> None:
        """Warn the user of something, in the summary and the report."""
        self._workspace.journal.warnings[message] = None


def workspace_of(context: Context) -> Workspace:
    return context._workspace  # noqa: SLF001


def analysis(make: Callable[[ir.Model, Context], _Analysis]) -> _Analysis:
    """`context.analysis`, for a rule."""
    workspace = Workspace.active()
    context: Context = workspace.context
    return context.analysis(make)
