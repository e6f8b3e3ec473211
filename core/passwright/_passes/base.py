"""The base class of passes."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import onnx_ir as ir

from passwright._ir import names, validation
from passwright._passes.context import Context
from passwright._passes.registrar import PassRegistrar
from passwright._rewrite.body_inference import open_workspace
from passwright._support import attributes
from passwright._support.argument_checks import IR_MODEL
from passwright._support.attributes import REQUIRED
from passwright._support.errors import UsageError

_APPLIED = "passwright.applied"


@dataclasses.dataclass
class PassResult(ir.passes.PassResult):
    """onnx-ir's result, with the count of changes, which is what keeps a loop going."""

    count: int = 0
    initialized: bool = False
    finalized: bool = False


class Unmet(UsageError, ir.passes.PreconditionError):
    """The model lacks something that a pass declares it needs."""


def applied_passes(model: ir.Model) -> tuple[str, ...]:
    """The names of the passes that have run on a model, in order."""
    return tuple(model.graph.meta.get(_APPLIED, ()))


def record_applied(model: ir.Model, pass_names: tuple[str, ...]) -> None:
    model.graph.meta[_APPLIED] = pass_names


@typing.dataclass_transform(kw_only_default=True, eq_default=False)
class Pass(ir.passes.PassBase):
    """A whole-graph pass. Annotated fields are its attributes; `run` does its work.

    Class keywords are the options of `registry.add`, and onnx-ir's `in_place` and `changes_input`.
    """

    _options: ClassVar[dict[str, Any]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _effect: ClassVar[dict[str, bool]] = {"in_place": True, "changes_input": True}
    if typing.TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...

    def __init_subclass__(cls, **options: Any) -> None:
        cls._effect = {name: options.pop(name, value) for name, value in cls._effect.items()}
        bases = [base for base in reversed(cls.__bases__) if issubclass(base, Pass)]
        cls._options = {k: v for b in bases for k, v in b._options.items() if k != "name"} | options
        cls._defaults = {name: value for base in bases for name, value in base._defaults.items()}
        # Defaults leave the class, so that no instance can share or fall back on them unseen.
        for base in cls.__mro__:
            for name, annotation in inspect.get_annotations(base).items():
                is_field = not name.startswith("_") and "ClassVar" not in str(annotation)
                if is_field and name in vars(cls):
                    cls._defaults[name] = vars(cls)[name]
                    delattr(cls, name)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_record=None, _context=None)
        return self

    def __init__(self, **attrs: Any) -> None:
        self._adopt(self._registrar, attrs)

    @classmethod
    def _declare(cls, registrar: PassRegistrar) -> PassRegistrar:
        """Fill a record from the class's fields."""
        framework = [base for base in cls.__mro__ if base.__module__.startswith("passwright.")]
        registrar._reserved = frozenset(dir(framework[0]))
        # Reading annotations is slow, and most passes have no fields.
        own = (base for base in cls.__mro__ if base not in framework)
        if not any(map(inspect.get_annotations, own)):
            return registrar
        for name, annotation in attributes.annotations_of(registrar._owner, cls).items():
            if not name.startswith("_") and ClassVar not in (
                annotation,
                typing.get_origin(annotation),
            ):
                registrar._declare(name, annotation, cls._defaults.get(name, REQUIRED), "")
        return registrar

    @property
    def _registrar(self) -> PassRegistrar:
        if vars(self)["_record"] is None:  # made directly, not by a registry
            cls = type(self)
            options: dict[str, Any] = {"name": cls.__name__, "doc": cls.__doc__} | cls._options
            registrar = PassRegistrar(create=lambda _, attrs: cls(**attrs), **options)
            self._adopt(cls._declare(registrar), {})
        return typing.cast(PassRegistrar, vars(self)["_record"])

    def _adopt(self, registrar: PassRegistrar, attrs: Mapping[str, Any]) -> Self:
        vars(self)["_record"] = registrar
        for name, attribute in registrar.attributes.items():
            if not attribute.required and name not in vars(self):
                vars(self)[name] = copy.deepcopy(attribute.default)
        for name, value in attrs.items():
            vars(self)[name] = attributes.check(registrar._attribute(name), registrar._owner, value)
        return self

    @property
    def name(self) -> str:
        return self._registrar.name

    @property
    def in_place(self) -> bool:
        return self._effect["in_place"]

    @property
    def changes_input(self) -> bool:
        return self._effect["changes_input"]

    def has_attr(self, name: str) -> bool:
        return name in self._registrar.attributes and name in vars(self)

    def get_attr(self, name: str) -> Any:
        attribute = self._registrar._attribute(name)
        if name not in vars(self):
            raise UsageError(
                f"pass {self.name!r} needs the attribute {name!r} ({attribute.type_name}); "
                f"set it with --set {self.name}.{name}=VALUE"
            )
        return vars(self)[name]

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute. One without a default can be set only once, unless it is erased."""
        if self._registrar._attribute(name).required and self.has_attr(name):
            raise UsageError(f"pass {self.name!r}: attribute {name!r} is already set")
        self._adopt(self._registrar, {name: value})

    def _build(self) -> None:
        """For a registry's pass: run `__init__` once it has its attributes, and if they change."""
        state, declared = vars(self), self._registrar.attributes
        if "_built_from" not in state or not all(map(self.has_attr, declared)):
            return
        earlier = state["_built_from"]
        if earlier is None or any(earlier[name] is not state[name] for name in declared):
            construct(self.__init__, self._attrs())  # type: ignore[misc]
            state["_built_from"] = self._attrs()

    def erase_attr(self, name: str) -> None:
        """Unset an attribute. One with a default goes back to it."""
        vars(self).pop(self._registrar._attribute(name).name, None)
        self._adopt(self._registrar, {})

    if not typing.TYPE_CHECKING:

        def __setattr__(self, name, value):
            if not name.startswith("_") and name in self._registrar.attributes:
                if name not in vars(self) or vars(self)[name] is not value:
                    self.set_attr(name, value)
            else:
                super().__setattr__(name, value)

    def run(self, model: ir.Model, context: Context) -> Any:
        """Do the work, and return the number of changes, or an onnx-ir `PassResult`."""
        raise NotImplementedError(f"pass {self.name!r} has no run method")

    def call(self, model: ir.Model) -> PassResult:
        if (context := vars(self)["_context"]) is not None:
            return self._run(model, context)
        IR_MODEL.check(self._registrar._owner, "model", model)
        self._check_ready(model)
        if self.changes_input:
            validation.put_in_order(model)
        applied = applied_passes(model)
        result = self._run(
            model, Context(open_workspace(model, self._registrar._operators), self.name)
        )
        if result.modified:
            names.uniquify(result.model)
        inner = applied_passes(result.model)[len(applied) :]
        record_applied(result.model, (*applied, *inner, self.name))
        return result

    def _call_in(self, context: Context, model: ir.Model) -> PassResult:
        """Run under onnx-ir's contract, in the context that a pipeline provides."""
        vars(self)["_context"] = context
        try:
            return typing.cast(PassResult, self(model))
        finally:
            vars(self)["_context"] = None

    def _run(self, model: ir.Model, context: Context) -> PassResult:
        with context._workspace.activated():
            outcome = self.run(model, context)
        if isinstance(outcome, PassResult):
            return outcome
        if isinstance(outcome, ir.passes.PassResult):
            return PassResult(outcome.model, outcome.modified, int(outcome.modified))
        if outcome is None or isinstance(outcome, ir.Model):
            return PassResult(outcome or model, self.changes_input or not self.in_place)
        if not isinstance(outcome, typing.SupportsIndex) or int(outcome) < 0:
            raise TypeError(f"run must return its number of changes, not {outcome!r}")
        return PassResult(model, bool(outcome), int(outcome))

    def _attrs(self) -> dict[str, Any]:
        """Every attribute's value. A missing one is an error."""
        return {name: self.get_attr(name) for name in self._registrar.attributes}

    def _check_ready(self, model: ir.Model) -> None:
        registrar = self._registrar
        self._attrs()
        self._build()
        for name in registrar.needs:
            if name not in applied_passes(model):
                raise Unmet(f"pass {self.name!r} needs {name!r} to have run before it")
        for name, attribute in registrar.graph_attributes.items():
            if name not in model.graph.meta:
                raise Unmet(
                    f"pass {self.name!r} needs the graph attribute {name!r} "
                    f"({attribute.type_name}), which no caller or earlier pass has attached"
                )
            attributes.check(attribute, f"pass {self.name!r}, in the graph", model.graph.meta[name])

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


def construct(creator: Callable[..., Any], attrs: Mapping[str, Any], *args: Any) -> Any:
    """Call `creator` with those attributes that it has parameters for."""
    parameters = inspect.signature(creator).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes_all = takes_all and not (isinstance(creator, type) and issubclass(creator, Pass))
    return creator(*args, **{n: v for n, v in attrs.items() if takes_all or n in parameters})


def transplant(model: ir.Model, result: ir.Model) -> None:
    """Make `model` hold what a pass returned as a new one, with its graph attributes."""
    if result is model:
        return
    result.graph.meta.update({**model.graph.meta, **result.graph.meta})
    fields = "graph ir_version producer_name producer_version domain model_version doc_string"
    for field in [*fields.split(), "device_configurations"]:
        setattr(model, field, getattr(result, field))
    for mapping in ("functions", "metadata_props"):
        entries = dict(getattr(result, mapping))
        getattr(model, mapping).clear()
        getattr(model, mapping).update(entries)
