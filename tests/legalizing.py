"""Running `legalize` on small models, and checking the results in onnxruntime."""

import passwright
from passwright import Target
from passwright.testing import check_pass
from passwright_standard.legalize import (
    explicit_forms,
    integer_layers,
    lookups,
    recurrence,
    resizing,
)
from support import assert_same, proto, run
from whole_range import check_planted

RUNTIME_DECOMPOSITIONS = [
    *explicit_forms.DECOMPOSITIONS,
    *integer_layers.DECOMPOSITIONS,
    lookups.wrapped_indices,
    lookups.slice_with_steps,
    *recurrence.DECOMPOSITIONS,
    *resizing.OTHER_RESIZES,
    *resizing.DECOMPOSITIONS,
]
# For each decomposition: the widest window that a device takes, and an operator with a wider one.
WIDE_WINDOWS = {
    **{f"convolution_in_pieces_of_{widest}": (widest, "Conv", widest + 1) for widest in (3, 5, 7)},
    "max_pool_in_steps": (7, "MaxPool", 9),
    "average_pool": (7, "AveragePool", 9),
    "whole_window": (7, "MaxPool", 12),
}


def legalizer(**support):
    registry = passwright.default_registry().copy()
    registry.add_target(Target("chip", **support))
    return passwright.build_pipeline(passes="legalize", target="chip", registry=registry)


def legalized(source, **support):
    pipeline = legalizer(**support)
    result = check_pass(pipeline, source)
    assert pipeline.run(result).warnings == []  # of illegal nodes that remain
    check_planted(source, result)
    return result


def _declared(name, array, dynamic=()):
    sizes = [f"D{size}" if size in dynamic else str(size) for size in array.shape]
    return f"float[{','.join(sizes)}] {name}" if sizes else f"float {name}"


def check_avoiding(nodes, avoid, feed, dynamic=(), opset=18, extremes=True, **constants):
    inputs = ", ".join(_declared(name, array, dynamic) for name, array in feed.items())
    source = proto(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset=opset, **constants)
    [expected] = run(source, **feed)
    source.graph.output[0].type.tensor_type.shape.SetInParent()
    for _ in expected.shape:
        source.graph.output[0].type.tensor_type.shape.dim.add()
    result = passwright.optimize(source, passes="legalize", avoid=avoid)
    assert_same([expected], run(result, **feed))
    if extremes:
        check_planted(source, result)
