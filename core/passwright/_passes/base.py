"""The base class of passes, and the one record to which every accepted form of pass is reduced."""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import names, validation
from passwright._passes import registrar as declarations
from passwright._passes.context import Context, workspace_of
from passwright._passes.registrar import PassRegistrar
from passwright._passes.results import (
    PassResult,
    applied_passes,
    as_result,
    record_applied,
    transplant,
)
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.rules import CompiledRule
from passwright._run.workspace import Workspace
from passwright._runtime.evaluation import Evaluator
from passwright._support import attributes
from passwright._support.argument_checks import IR_MODEL
from passwright._support.attributes import REQUIRED
from passwright._support.class_keywords import CLASS_KEYWORDS
from passwright._support.errors import UsageError
from passwright._targets.combination import CombinedTarget

_EFFECTS = ("in_place", "changes_input")  # onnx-ir's contract
# onnx-ir's `__call__` takes only the model, so the context of a running pass waits here.
_running: contextvars.ContextVar[tuple[Pass, Context] | None] = contextvars.ContextVar(
    "running", default=None
)


class Unmet(UsageError, ir.passes.PreconditionError):
    """The model lacks something that a pass declares it needs."""


class Lookup(Protocol):
    def __call__(self, name: str, /, **attrs: Any) -> Pass: ...


@dataclasses.dataclass(eq=False)
class PassInfo:
    """A declaration, and how to create the pass that it declares."""

    declared: PassRegistrar
    create: Callable[[PassInfo, Mapping[str, Any]], Pass]
    origin: str = ""  # what was registered, for messages
    operators: Sequence[Operator] = ()  # those of its pack
    lookup: Lookup | None = None  # of the other passes of its registry

    @property
    def name(self) -> str:
        return self.declared.name

    def new(self, attrs: Mapping[str, Any]) -> Pass:
        """A fresh pass, with its own copy of the defaults."""
        return self.create(self, declarations.checked(self.declared, attrs))


@typing.dataclass_transform(kw_only_default=True, eq_default=False)
class Pass(ir.passes.PassBase):
    """A whole-graph pass. Annotated fields are its attributes; `run` does its work.

    Class keywords are the options of `registry.add`, and onnx-ir's `in_place` and `changes_input`.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        inherited: dict[str, Any] = {}
        for base in reversed(cls.__bases__):
            inherited |= CLASS_KEYWORDS.get(base, {})
        inherited.pop("name", None)
        CLASS_KEYWORDS[cls] = inherited | keywords

    def __init__(self, **attrs: Any) -> None:
        self.__dict__.update(declarations.checked(info_of(self).declared, attrs))

    @property
    def name(self) -> str:
        return info_of(self).name

    @property
    def in_place(self) -> bool:
        return bool(CLASS_KEYWORDS.get(type(self), {}).get("in_place", True))

    @property
    def changes_input(self) -> bool:
        return bool(CLASS_KEYWORDS.get(type(self), {}).get("changes_input", True))

    def has_attr(self, name: str) -> bool:
        return name in info_of(self).declared.attributes and name in self.__dict__

    def get_attr(self, name: str) -> Any:
        attribute = declarations.attribute_of(info_of(self).declared, name)
        if name not in self.__dict__:
            raise UsageError(
                f"pass {self.name!r} needs the attribute {name!r} ({attribute.type_name}); "
                f"set it with --set {self.name}.{name}=VALUE"
            )
        return self.__dict__[name]

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute. One without a default can be set only once, unless it is erased."""
        declared = info_of(self).declared
        if declarations.attribute_of(declared, name).required and self.has_attr(name):
            raise UsageError(f"pass {self.name!r}: attribute {name!r} is already set")
        self.__dict__.update(declarations.checked(declared, {name: value}))

    def erase_attr(self, name: str) -> None:
        """Unset an attribute. One with a default goes back to it."""
        self.__dict__.pop(declarations.attribute_of(info_of(self).declared, name).name, None)
        bind(self, info_of(self))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name not in info_of(self).declared.attributes:
            super().__setattr__(name, value)
        elif not (self.has_attr(name) and self.get_attr(name) is value):
            self.set_attr(name, value)

    def run(self, model: ir.Model, context: Context) -> Any:
        """Do the work, and return the number of changes, or an onnx-ir `PassResult`."""
        raise NotImplementedError(f"pass {self.name!r} has no run method")

    def passes_to_skip(self, target: CombinedTarget) -> Iterable[str]:
        """The passes that a pipeline for this target must leave out, given this one's settings."""
        return ()

    def call(self, model: ir.Model) -> PassResult:
        match _running.get():
            case (running, context) if running is self:
                return _run(self, model, context)
        return _run_alone(self, model)

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


@dataclasses.dataclass
class _Binding:
    """What ties an instance to its declaration. Its attributes' values are in its `__dict__`."""

    info: PassInfo
    awaits_init: bool = False
    initialized_with: Mapping[str, Any] | None = None


_BINDING = "_passwright_binding"


def class_options(cls: type) -> dict[str, Any]:
    """The options of `registry.add` that a class and its bases give as class keywords."""
    return {k: v for k, v in CLASS_KEYWORDS.get(cls, {}).items() if k not in _EFFECTS}


def declare_class(cls: type[Pass], options: Mapping[str, Any]) -> PassRegistrar:
    """The declaration that a class makes with its keywords and its annotated fields."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("passwright.")]
    own = {"name": cls.__name__, "doc": cls.__doc__} | class_options(cls)
    declared = declarations.new_registrar(own | dict(options), dir(ours[0]))
    # Reading annotations is slow, and most passes have no fields.
    if any(inspect.get_annotations(base) for base in cls.__mro__ if base not in ours):
        for name, annotation in attributes.annotations_of(
            declarations.label(declared), cls
        ).items():
            is_shared = ClassVar in (annotation, typing.get_origin(annotation))
            if not name.startswith("_") and not is_shared:
                default = inspect.getattr_static(cls, name, REQUIRED)
                declarations.declare_attribute(declared, name, annotation, default)
    return declared


def info_of(instance: Pass) -> PassInfo:
    if _BINDING not in instance.__dict__:  # made directly, and not by a registry
        cls = type(instance)
        bind(instance, PassInfo(declare_class(cls, {}), lambda _, attrs: cls(**attrs)))
    binding: _Binding = instance.__dict__[_BINDING]
    return binding.info


def bind(instance: Pass, info: PassInfo, attrs: Mapping[str, Any] | None = None) -> Pass:
    """Give an instance its declaration, these attributes, and the defaults of those it lacks."""
    state = instance.__dict__
    state[_BINDING] = dataclasses.replace(state.get(_BINDING, _Binding(info)), info=info)
    for name, attribute in info.declared.attributes.items():
        if not attribute.required and name not in state:
            state[name] = copy.deepcopy(attribute.default)
    state.update(declarations.checked(info.declared, attrs or {}))
    return instance


def instantiate(cls: type[Pass], info: PassInfo, attrs: Mapping[str, Any]) -> Pass:
    """A registry hands out passes that still lack attributes, so their `__init__` has to wait."""
    instance = bind(cls.__new__(cls), info, attrs)
    instance.__dict__[_BINDING].awaits_init = cls.__init__ is not Pass.__init__
    _initialize(instance)
    return instance


def _initialize(instance: Pass) -> None:
    """Call a class's own `__init__` once all attributes are set, and again if they change."""
    binding: _Binding = instance.__dict__[_BINDING]
    if not (binding.awaits_init and all(map(instance.has_attr, binding.info.declared.attributes))):
        return
    earlier, attrs = binding.initialized_with, attribute_values(instance)
    if earlier is None or any(earlier[name] is not value for name, value in attrs.items()):
        call_with(type(instance).__init__, attrs, instance)
        binding.initialized_with = attribute_values(instance)


def call_with(creator: Callable[..., Any], attrs: Mapping[str, Any], *args: Any) -> Any:
    """Call `creator` with those attributes that it has parameters for."""
    parameters = inspect.signature(creator).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes_all = takes_all and not (isinstance(creator, type) and issubclass(creator, Pass))
    return creator(*args, **{n: v for n, v in attrs.items() if takes_all or n in parameters})


def attribute_values(instance: Pass) -> dict[str, Any]:
    """Every attribute's value. A missing one is an error."""
    return {name: instance.get_attr(name) for name in info_of(instance).declared.attributes}


def check_attributes(instance: Pass) -> None:
    """Raise unless all are set. A class's own `__init__` has then run."""
    attribute_values(instance)
    _initialize(instance)


def check_ready(instance: Pass, model: ir.Model) -> None:
    """Raise unless the pass has its attributes, and the model has what the pass needs."""
    declared = info_of(instance).declared
    check_attributes(instance)
    for name in declared.needs:
        if name not in applied_passes(model):
            raise Unmet(f"pass {declared.name!r} needs {name!r} to have run before it")
    for name, attribute in declared.graph_attributes.items():
        if name not in model.graph.meta:
            raise Unmet(
                f"pass {declared.name!r} needs the graph attribute {name!r} "
                f"({attribute.type_name}), which no caller or earlier pass has attached"
            )
        attributes.check(attribute, f"pass {declared.name!r}, in the graph", model.graph.meta[name])


def run_in(context: Context, instance: Pass, model: ir.Model) -> PassResult:
    """Run a pass under onnx-ir's contract, in a context that the caller provides."""
    check_ready(instance, model)
    token = _running.set((instance, context))
    try:
        result = instance(model)
    finally:
        _running.reset(token)
    return as_result(result, model, may_change=True)


def _run(instance: Pass, model: ir.Model, context: Context) -> PassResult:
    with workspace_of(context).activated():
        outcome = instance.run(model, context)
    return as_result(outcome, model, may_change=instance.changes_input or not instance.in_place)


def _run_alone(instance: Pass, model: ir.Model) -> PassResult:
    IR_MODEL.check(declarations.label(info_of(instance).declared), "model", model)
    check_ready(instance, model)
    if instance.changes_input:
        validation.put_in_order(model)
    earlier = applied_passes(model)
    info = info_of(instance)
    result = _run(
        instance, model, context_for(open_workspace(model, info.operators), info.name, info.lookup)
    )
    if result.modified:
        names.uniquify(result.model)
    nested = applied_passes(result.model)[len(earlier) :]
    record_applied(result.model, (*earlier, *nested, instance.name))
    return result


def context_for(workspace: Workspace, name: str, lookup: Lookup | None = None) -> Context:
    """For a pass outside any pipeline."""
    return Context(workspace, name, _NoPipeline(workspace, name, lookup))


class _NoPipeline:
    """The host of a pass that is called by itself."""

    def __init__(self, workspace: Workspace, name: str, lookup: Lookup | None = None) -> None:
        self._workspace, self._name, self._lookup = workspace, name, lookup
        self.evaluator = Evaluator()
        self.samples, self.target = self.evaluator.samples, CombinedTarget()
        self.kernel_rules: Sequence[CompiledRule] = ()
        self.decompositions: Sequence[CompiledRule] = ()

    def skip(self, names: Sequence[str]) -> None:
        pass

    def is_skipped(self, name: str) -> bool:
        return False

    def progress(self, name: str, message: str) -> None:
        pass

    def simplify(self) -> int:
        return 0

    def run_pass(self, name: str, attrs: Mapping[str, Any]) -> int:
        if self._lookup is None:
            raise UsageError(
                f"pass {self._name!r} runs {name!r}, so put it in a Pipeline or a registry"
            )
        other = self._lookup(name, **attrs)
        result = run_in(Context(self._workspace, other.name, self), other, self._workspace.model)
        transplant(self._workspace.model, result.model)
        self._workspace.reset()
        return result.count
