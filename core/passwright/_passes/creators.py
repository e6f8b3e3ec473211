"""Everything that can be registered, turned into a record that creates fresh passes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._passes.adapters import (
    ForeignPass,
    FunctionPass,
    PassList,
    RuleList,
    creator_of,
    is_context,
)
from passwright._passes.base import (
    Pass,
    construct,
)
from passwright._passes.node_passes import PredicatePass, RulePass
from passwright._passes.registrar import PassRegistrar
from passwright._rewrite.rules import Rule
from passwright._support import attributes
from passwright._support.errors import UsageError

_Lookup = Callable[[str], Pass]
_OPTIONS = inspect.signature(PassRegistrar).parameters.keys() - {"create"}


def registrar_for(
    thing: Any, lookup: _Lookup, *, copies: bool = True, **options: Any
) -> PassRegistrar:
    """`lookup` resolves the names in a list. Without `copies`, a ready pass is used as it is."""
    cls = thing if isinstance(thing, type) else type(thing)
    if isinstance(thing, Operator):
        raise UsageError(f"{thing!r} is not a pass; return it from the hook passwright_operators")
    if isinstance(thing, Rule):
        options = {"name": thing.name, "doc": thing.__doc__} | options
        thing = [thing]
    if issubclass(cls, Pass):
        return _of_pass(thing, cls, options)
    if isinstance(thing, list | tuple):
        return _of_list(thing, lookup, options)
    if isinstance(thing, ir.passes.PassBase):
        options = {"name": cls.__name__, "doc": cls.__doc__} | options
        create = creator_of(ForeignPass, _make=lambda _: copy.deepcopy(thing) if copies else thing)
        return _record(create, options)
    if hasattr(thing, "apply_to_model"):  # a rule or a rule set of onnxscript's rewriter
        create = creator_of(FunctionPass, _function=thing.apply_to_model)
        return _record(create, {"stage": "fuse"} | options)
    if callable(thing) and (not isinstance(thing, type) or issubclass(thing, ir.passes.PassBase)):
        return _of_callable(thing, options)
    raise UsageError(f"{thing!r} is not a pass, a rule, a function or a list of them")


def _record(create: Callable[..., Pass], options: Mapping[str, Any]) -> PassRegistrar:
    if not isinstance(options.get("name"), str):
        raise UsageError("this pass needs a name: registry.add(..., name=NAME)")
    for option in options.keys() - _OPTIONS:
        attributes.find(dict.fromkeys(_OPTIONS), f"the declaration of {options['name']!r}", option)  # type: ignore[arg-type]
    registrar = PassRegistrar(create=create, **options)
    registrar._reserved = frozenset(dir(Pass))
    return registrar


def _of_pass(thing: Any, cls: type[Pass], options: Mapping[str, Any]) -> PassRegistrar:
    def create(registrar: PassRegistrar, attrs: Mapping[str, Any]) -> Pass:
        if thing is not cls:
            twin: Pass = copy.deepcopy(thing, {id(thing._registrar): registrar})
            return twin._adopt(registrar, attrs)
        instance: Pass = cls.__new__(cls)._adopt(registrar, attrs)
        vars(instance)["_built_from"] = None
        instance._build()
        return instance

    own = {"name": cls.__name__, "doc": cls.__doc__} | cls._options
    registrar = cls._declare(_record(create, own | dict(options)))
    if thing is cls:
        for each in list(inspect.signature(cls.__init__).parameters.values())[1:]:
            is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if is_named and each.name not in registrar.attributes:
                types = attributes.annotations_of(registrar._owner, cls.__init__)
                registrar._declare(each.name, types.get(each.name, Any), each.default, "")
    else:
        for name in filter(thing.has_attr, list(registrar.attributes)):
            registrar.default_attr(name, thing.get_attr(name))
    _check_class(cls, registrar._owner)
    return registrar


def _check_class(cls: type[Pass], owner: str) -> None:
    """Refuse the mistakes that would otherwise show only when the pass runs, or never."""
    for option in ("name", "stage", "after", "before", "needs"):
        if isinstance(getattr(cls, option, None), str | list | tuple):
            example = f"class {cls.__name__}(Pass, {option}=...)"
            raise UsageError(f"{owner}: {option} is a class keyword: {example}")
    base = PredicatePass if issubclass(cls, PredicatePass) else Pass
    for method in ("run",) if base is Pass else ("match", "transform"):
        if getattr(cls, method) is getattr(base, method):
            has_rules = any(isinstance(each, Rule) for each in vars(cls).values())
            hint = "; a class of rules derives from RulePass" if has_rules else ""
            raise UsageError(f"{owner} has no {method} method{hint}")
        try:
            inspect.signature(getattr(cls, method)).bind(cls, None, None)
        except TypeError:
            first = "model" if base is Pass else "node"
            raise UsageError(f"{owner}: {method} must take ({first}, context)") from None
    if issubclass(cls, RulePass) and cls.run is RulePass.run and not cls.__new__(cls)._rules():
        raise UsageError(f"{owner} has no rules")


def _of_list(members: Sequence[Any], lookup: _Lookup, options: dict[str, Any]) -> PassRegistrar:
    if not members:
        raise UsageError(f"pass {options.get('name')!r} is an empty list")
    if all(isinstance(member, Rule) for member in members):
        return _record(creator_of(RuleList, _given=tuple(members)), {"stage": "fuse"} | options)
    if all(hasattr(member, "apply_to_model") for member in members):  # onnxscript's rules
        apply = creator_of(
            FunctionPass, _function=lambda model: sum(m.apply_to_model(model) for m in members)
        )
        return _record(apply, {"stage": "fuse"} | options)
    parts = [m if isinstance(m, str) else registrar_for(m, lookup) for m in members]

    def create(registrar: PassRegistrar, attrs: Mapping[str, Any]) -> Pass:
        try:
            passes = [lookup(part) if isinstance(part, str) else part._new() for part in parts]
        except RecursionError:
            raise UsageError(f"{registrar._owner} is a list that contains itself") from None
        return creator_of(PassList, _members=passes)(registrar, attrs)

    return _record(create, options)


def _of_callable(function: Callable[..., Any], options: dict[str, Any]) -> PassRegistrar:
    """A function whose first parameter is the model is a pass. Any other makes one."""
    options = {"name": getattr(function, "__name__", None), "doc": function.__doc__} | options
    parameters = list(inspect.signature(function).parameters.values())
    first = parameters[0] if parameters and not isinstance(function, type) else None

    def takes_model(registrar: PassRegistrar) -> bool:
        return (
            first is not None
            and first.name not in registrar.attributes
            and (first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD))
        )

    def make(attrs: Mapping[str, Any]) -> ir.passes.PassBase:
        made = construct(function, attrs)
        if not isinstance(made, ir.passes.PassBase):
            raise UsageError(f"the creator of {options['name']!r} returned {made!r}, not a pass")
        if isinstance(made, Pass):  # it keeps its own attributes beside the declared ones
            merged = copy.copy(registrar)
            merged.attributes = made._registrar.attributes | registrar.attributes
            made._adopt(merged, attrs)
        return made

    def create(registrar: PassRegistrar, attrs: Mapping[str, Any]) -> Pass:
        if takes_model(registrar):
            own = function if inspect.isroutine(function) else copy.deepcopy(function)
            return creator_of(FunctionPass, _function=own)(registrar, attrs)
        waiting = creator_of(ForeignPass, _make=make)(registrar, attrs)
        made = make(waiting._attrs()) if all(map(waiting.has_attr, registrar.attributes)) else None
        return made if isinstance(made, Pass) else waiting

    registrar = _record(create, options)
    try:
        is_class = isinstance(function, type)
        types = attributes.annotations_of("", function.__init__ if is_class else function)
    except UsageError:  # names that exist only for a type checker
        types = {}
    if (
        first is not None
        and first.default is first.empty
        and types.get(first.name) in (None, ir.Model)
    ):
        del parameters[0]  # the model
    for each in parameters:
        if not is_context(each) and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            registrar._declare(each.name, types.get(each.name, Any), each.default, "")
    return registrar
