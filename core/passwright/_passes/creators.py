"""Reducing everything that can be registered to one kind of record."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._passes import base
from passwright._passes import registrar as declarations
from passwright._passes.adapters import ForeignPass, FunctionPass, PassList
from passwright._passes.base import Lookup, Pass, PassInfo, bind, info_of
from passwright._passes.context import Context
from passwright._passes.node_passes import PredicatePass, RuleList, RulePass, rules_in_class
from passwright._rewrite.rules import Rule
from passwright._support import attributes
from passwright._support.errors import UsageError

Options = Mapping[str, Any]
_AMONG_FUSIONS = {"stage": "fuse"}
# A function may import these for its annotations only under TYPE_CHECKING.
_USUAL_NAMES = {"Context": Context, "ir": ir, "onnx_ir": ir, "Model": ir.Model}


def info_for(thing: Any, lookup: Lookup, options: Options, *, copies: bool = True) -> PassInfo:
    """`lookup` resolves the names in a list. Without `copies`, a ready pass is used as it is."""
    cls = thing if isinstance(thing, type) else type(thing)
    if isinstance(thing, Operator):
        raise UsageError(f"{thing!r} is not a pass; return it from the hook passwright_operators")
    if isinstance(thing, Rule):
        return _of_list([thing], lookup, {"name": thing.name, "doc": thing.__doc__, **options})
    if issubclass(cls, Pass):
        return _of_class(cls, options) if thing is cls else _of_instance(thing, options)
    if isinstance(thing, list | tuple):
        return _of_list(thing, lookup, options)
    if isinstance(thing, ir.passes.PassBase):
        return _adapted(
            lambda: ForeignPass(lambda _: copy.deepcopy(thing) if copies else thing),
            {"name": cls.__name__, "doc": cls.__doc__, **options},
        )
    if _is_onnxscript_rule(thing):
        return _of_list([thing], lookup, options)
    if callable(thing) and (thing is not cls or issubclass(cls, ir.passes.PassBase)):
        return _of_callable(thing, options)
    raise UsageError(f"{thing!r} is not a pass, a rule, a function or a list of them")


def is_nameless(thing: Any) -> bool:
    return isinstance(thing, list | tuple) or _is_onnxscript_rule(thing)


def _is_onnxscript_rule(thing: Any) -> bool:
    """A rule or a rule set of onnxscript's rewriter, which is not imported."""
    return hasattr(thing, "apply_to_model")


def _adapted(make: Callable[[], Pass], options: Options) -> PassInfo:
    declared = declarations.new_registrar(options, dir(Pass))
    return PassInfo(declared, lambda info, attrs: bind(make(), info, attrs))


def _of_class(cls: type[Pass], options: Options) -> PassInfo:
    declared = base.declare_class(cls, options)
    for each in list(inspect.signature(cls.__init__).parameters.values())[1:]:
        is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if is_named and each.name not in declared.attributes:
            types = attributes.annotations_of(declarations.label(declared), cls.__init__)
            annotation = types.get(each.name, Any)
            declarations.declare_attribute(declared, each.name, annotation, each.default)
    _check_class(cls, declarations.label(declared))
    return PassInfo(declared, lambda info, attrs: base.instantiate(cls, info, attrs))


def _of_instance(instance: Pass, options: Options) -> PassInfo:
    def create(info: PassInfo, attrs: Mapping[str, Any]) -> Pass:
        return bind(copy.deepcopy(instance, {id(info_of(instance)): info}), info, attrs)

    declared = base.declare_class(type(instance), options)
    for name in filter(instance.has_attr, list(declared.attributes)):
        declared.default_attr(name, instance.get_attr(name))
    _check_class(type(instance), declarations.label(declared))
    return PassInfo(declared, create)


def _check_class(cls: type[Pass], label: str) -> None:
    """Refuse the mistakes that would otherwise show only when the pass runs, or never."""
    fields = {name for each in cls.__mro__ for name in inspect.get_annotations(each)}
    for option in {"name", "stage", "after", "before", "needs"} - fields:
        if isinstance(getattr(cls, option, None), str | list | tuple):
            example = f"class {cls.__name__}(Pass, {option}=...)"
            raise UsageError(f"{label}: {option} is a class keyword: {example}")
    parent = PredicatePass if issubclass(cls, PredicatePass) else Pass
    for method in ("run",) if parent is Pass else ("match", "transform"):
        if getattr(cls, method) is getattr(parent, method):
            hint = "; a class of rules derives from RulePass" if rules_in_class(cls) else ""
            raise UsageError(f"{label} has no {method} method{hint}")
        try:
            inspect.signature(getattr(cls, method)).bind(cls, None, None)
        except TypeError:
            first = "model" if parent is Pass else "node"
            raise UsageError(f"{label}: {method} must take ({first}, context)") from None
    if issubclass(cls, RulePass) and cls.run is RulePass.run and not rules_in_class(cls):
        raise UsageError(f"{label} has no rules")


def _of_list(members: Sequence[Any], lookup: Lookup, options: Options) -> PassInfo:
    if not members:
        raise UsageError(f"pass {options.get('name')!r} is an empty list")
    members = tuple(members)
    if all(isinstance(member, Rule) for member in members):
        return _adapted(lambda: RuleList(members), {**_AMONG_FUSIONS, **options})
    if all(map(_is_onnxscript_rule, members)):
        return _adapted(
            lambda: FunctionPass(lambda model: sum(m.apply_to_model(model) for m in members)),
            {**_AMONG_FUSIONS, **options},
        )
    parts = [m if isinstance(m, str) else info_for(m, lookup, {}) for m in members]

    def make() -> Pass:
        try:
            return PassList([lookup(p) if isinstance(p, str) else p.new({}) for p in parts])
        except RecursionError:
            raise UsageError(f"pass {options['name']!r} is a list that contains itself") from None

    return _adapted(make, options)


def _of_callable(function: Callable[..., Any], options: Options) -> PassInfo:
    """A function whose first parameter is the model is a pass. Any other callable makes one."""
    own = {"name": getattr(function, "__name__", None), "doc": function.__doc__}
    declared = declarations.new_registrar(own | dict(options), dir(Pass))
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    types = attributes.parameter_types(function, _USUAL_NAMES)
    context_names = [
        each.name
        for each in parameters
        if each.name in ("context", "ctx") or Context in attributes.alternatives(types[each.name])
    ]
    model_name = None if isinstance(function, type) else _model_parameter(parameters, types)
    for each in parameters:
        if each.name not in (model_name, *context_names):
            declarations.declare_attribute(declared, each.name, types[each.name], each.default)

    def create(info: PassInfo, attrs: Mapping[str, Any]) -> Pass:
        # `require_attr` may since have shown that a first parameter without a type is no model.
        if model_name is None or model_name in declared.attributes:
            return _made_by(function, info, attrs)
        private = function if inspect.isroutine(function) else copy.deepcopy(function)
        return bind(FunctionPass(private, context_names), info, attrs)

    return PassInfo(declared, create)


def _model_parameter(
    parameters: Sequence[inspect.Parameter], types: Mapping[str, Any]
) -> str | None:
    for first in parameters[:1]:
        is_positional = first.kind is not first.KEYWORD_ONLY and first.default is first.empty
        if is_positional and types[first.name] in (Any, ir.Model):
            return first.name
    return None


def _made_by(factory: Callable[..., Any], info: PassInfo, attrs: Mapping[str, Any]) -> Pass:
    """What a factory gives, or a stand-in until it has all its attributes."""

    def make(values: Mapping[str, Any]) -> ir.passes.PassBase:
        made = base.call_with(factory, values)
        if not isinstance(made, ir.passes.PassBase):
            raise UsageError(f"the creator of {info.name!r} returned {made!r}, not a pass")
        if isinstance(made, Pass):  # it keeps its own attributes beside the declared ones
            merged = copy.copy(info.declared)
            merged.attributes = info_of(made).declared.attributes | merged.attributes
            bind(made, dataclasses.replace(info, declared=merged), values)
        return made

    stand_in = bind(ForeignPass(make), info, attrs)
    if not all(map(stand_in.has_attr, info.declared.attributes)):
        return stand_in
    made = make(base.attribute_values(stand_in))
    return made if isinstance(made, Pass) else stand_in
