"""The keywords that stand for the command line's flags, by purpose."""

import os
from collections.abc import Mapping
from numbers import Integral

from passwright._pipeline.pipeline import WATCHING, Pipeline
from passwright._plugins.registry import PassRegistry
from passwright._support.argument_checks import (
    AMOUNT,
    COUNT,
    FLAG,
    PATH,
    Kind,
    dictionary_of,
    instance_of,
    is_list_of,
)

_NAMES = Kind("names", lambda given: is_list_of(given, str))
_PASSES = _NAMES._replace(words="names (a Pipeline takes passes themselves)")
_SIZES = dictionary_of("of sizes by name", COUNT.fits)

CHOOSING = {
    **dict.fromkeys(["target", "skip", "inputs", "outputs", "keep"], _NAMES),
    **dict.fromkeys(["passes", "add"], _PASSES),
    "settings": dictionary_of('by "pass.attribute"'),
    "pipeline": instance_of("a Pipeline or a path", Pipeline, str, os.PathLike),
    "opset": COUNT,
    "input_shapes": dictionary_of("of shapes by input", lambda shape: is_list_of(shape, Integral)),
    "pin": _SIZES,
    "float16": FLAG,
    "registry": instance_of("a PassRegistry", PassRegistry),
}
COMPARING = {
    "feeds": Kind(
        "dictionaries of arrays, or paths",
        lambda given: PATH.fits(given) or is_list_of(given, Mapping, str, os.PathLike),
    ),
    "dims": _SIZES,
    "rtol": AMOUNT,
    "atol": AMOUNT,
    "seed": COUNT,
}
RUNNING = {
    **COMPARING,
    **WATCHING,
    "verify": FLAG,
    "graph_attrs": dictionary_of("by name"),
    "report": PATH,
}
FOLDING = {
    "onnx_shape_inference": FLAG,
    "input_size_limit": COUNT,
    "output_size_limit": COUNT,
    "should_fold": Kind("a function of a node", callable),
}
