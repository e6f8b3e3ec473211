"""Checking the arguments of a public function, so that a mistake is named where it is made."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar

import msgspec
import numpy as np
import onnx
import onnx_ir as ir

from passwright._support.errors import UsageError, brief, suggest

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

Count = Annotated[int, msgspec.Meta(ge=0)]


class Kind(NamedTuple):
    """What an argument must be: in words, and as a type for msgspec or a tuple of classes."""

    words: str
    type: Any

    def check(self, function: str, name: str, value: Any) -> Any:
        """The value to use, in which plain numbers and lists stand for numpy's and iterators."""
        try:
            if not isinstance(self.type, tuple):
                return msgspec.convert(_plain(value), self.type)
            if isinstance(value, self.type):
                return value
        except msgspec.ValidationError:
            pass
        raise UsageError(f"{function}: {name} must be {self.words}, got {brief(value)}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    is_list = isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes)
    return [_plain(each) for each in value] if is_list else value


FLAG = Kind("True or False", bool | Annotated[int, msgspec.Meta(ge=0, le=1)])
COUNT = Kind("a whole number from 0", Count)
AMOUNT = Kind("a number from 0", Annotated[float, msgspec.Meta(ge=0)])
PATH = Kind("a path", (str, os.PathLike))
IR_MODEL = Kind("an onnx_ir.Model, as from passwright.load", (ir.Model,))
MODEL = Kind("an onnx_ir.Model or a ModelProto", (ir.Model, onnx.ModelProto))
MODEL_OR_PATH = Kind("a model or a path", (ir.Model, onnx.ModelProto, str, os.PathLike))


def accepts(
    **kinds: Kind,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A function takes its own parameters, and under `**` these names. None is as if left out."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        signature = inspect.signature(function)
        own = {n: each for n, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        known = own.keys() | kinds

        @functools.wraps(function)
        def checked(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            for name, value in [*zip(own, args), *keywords.items()]:
                if name not in known:
                    hint = suggest(name, known)
                    raise UsageError(f"{function.__name__} takes no argument {name!r}{hint}")
                is_required = name in own and own[name].default is inspect.Parameter.empty
                if value is None and not is_required:
                    keywords.pop(name, None)
                elif name in kinds:
                    value = kinds[name].check(function.__name__, name, value)
                    if name in keywords:
                        keywords[name] = value
            return function(*args, **keywords)

        # `help` and `inspect` then show every keyword.
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(n, keyword_only, default=None) for n in kinds if n not in own]
        checked.__dict__["__signature__"] = signature.replace(parameters=[*own.values(), *added])
        return checked

    return decorate
