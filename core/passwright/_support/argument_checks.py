"""Checking the arguments of a public function, so that a mistake is named where it is made."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from passwright._support.errors import UsageError, brief, suggest

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Kind(NamedTuple):
    """What an argument must be, in words and as a test."""

    words: str
    fits: Callable[[Any], bool]

    def check(self, function: str, name: str, value: Any) -> None:
        if not self.fits(value):
            raise UsageError(f"{function}: {name} must be {self.words}, got {brief(value)}")


def instance_of(words: str, *types: type) -> Kind:
    return Kind(words, lambda value: isinstance(value, types))


def dictionary_of(words: str, fits: Callable[[Any], bool] = lambda value: True) -> Kind:
    return Kind(
        f"a dictionary {words}",
        lambda given: (
            isinstance(given, Mapping)
            and all(isinstance(key, str) and fits(value) for key, value in given.items())
        ),
    )


def is_list_of(given: Any, *types: type) -> bool:
    """An iterator gets the benefit of the doubt, since looking would use it up."""
    return isinstance(given, Iterable) and (
        iter(given) is given or all(isinstance(each, types) for each in given)
    )


FLAG = Kind("True or False", lambda value: isinstance(value, int | np.bool_) and value in (0, 1))
COUNT = Kind("a whole number from 0", lambda value: isinstance(value, Integral) and int(value) >= 0)
AMOUNT = Kind("a number from 0", lambda value: isinstance(value, Real) and float(value) >= 0)
PATH = instance_of("a path", str, os.PathLike)
IR_MODEL = instance_of("an onnx_ir.Model, as from passwright.load", ir.Model)
MODEL = instance_of("an onnx_ir.Model or a ModelProto", ir.Model, onnx.ModelProto)
MODEL_OR_PATH = instance_of("a model or a path", ir.Model, onnx.ModelProto, str, os.PathLike)


def accepts(
    **kinds: Kind,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A function takes its own parameters, and under `**` these names. None is as if left out."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        parameters = inspect.signature(function).parameters.values()
        own = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
        known = own.keys() | kinds

        @functools.wraps(function)
        def checked(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            for name, value in [*zip(own, args), *keywords.items()]:
                if name not in known:
                    hint = suggest(name, known)
                    raise UsageError(f"{function.__name__} takes no argument {name!r}{hint}")
                if value is None and own.get(name) is not inspect.Parameter.empty:
                    keywords.pop(name, None)
                elif name in kinds:
                    kinds[name].check(function.__name__, name, value)
            return function(*args, **keywords)

        return checked

    return decorate
