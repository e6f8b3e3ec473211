"""Small models of one operator each, over broadcasts, attributes and types."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

Cases = Iterator[tuple[str, str]]

_IMAGE = "float[2,4,7,6]"
_UNARY = """Abs Neg Relu Sigmoid Tanh Exp Erf Floor Ceil Round Sign Sin Cos Softplus Softsign Elu
    Selu Celu LeakyRelu HardSigmoid HardSwish Mish Reciprocal Identity"""
_BROADCASTS = {
    "equal shapes": ("2,3,4", "2,3,4"),
    "a row": ("2,3,4", "4"),
    "a row first": ("4", "2,3,4"),
    "a column": ("2,3,4", "2,3,1"),
    "both ways": ("2,1,4", "1,3,1"),
}


def probe_cases() -> dict[str, str]:
    """The built-in cases of `probe`, by name, as graphs in ONNX text for opsets from 18."""
    groups = (_elementwise(), _types(), _layers(), _pools(), _reductions(), _movement())
    return {name: text for group in groups for name, text in group}


def _graph(inputs: str, output: str, node: str, *constants: str) -> str:
    stored = f"<{', '.join(constants)}>" if constants else ""
    return f"g ({inputs}) => ({output} y) {stored} {{ y = {node} }}"


def _weights(name: str, *shape: int) -> str:
    """Irregular numbers, since zeros and ones hide faults."""
    data = np.random.default_rng(len(name) + sum(shape)).uniform(0.2, 1.0, shape).round(3)
    return f"float[{','.join(map(str, shape))}] {name} = {{{', '.join(map(str, data.flat))}}}"


def _ints(name: str, *numbers: int) -> str:
    return f"int64[{len(numbers)}] {name} = {{{', '.join(map(str, numbers))}}}"


def _floats(rank: int) -> str:
    return f"float[{','.join('?' * rank)}]"


def _elementwise() -> Cases:
    for op in _UNARY.split():
        yield op, _graph("float[2,3,4] x", "float[2,3,4]", f"{op}(x)")
    for op in ("IsNaN", "IsInf"):
        yield op, _graph("float[2,3,4] x", "bool[2,3,4]", f"{op}(x)")
    for how, (a, b) in _BROADCASTS.items():
        inputs = f"float[{a}] a, float[{b}] b"
        for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Mean"):
            yield f"{op} of {how}", _graph(inputs, "float[2,3,4]", f"{op}(a, b)")
        yield f"Less of {how}", _graph(inputs, "bool[2,3,4]", "Less(a, b)")
        yield f"Where of {how}", _graph(f"bool[{b}] c, {inputs}", "float[2,3,4]", "Where(c, a, b)")
    three = "float[2,3,4] a, float[2,3,4] c"
    yield (
        "Sum of three with a bias",
        _graph(three, "float[2,3,4]", "Sum(a, b, c)", _weights("b", 4)),
    )
    yield "Pow of 3", _graph("float[2,3] x", "float[2,3]", "Pow(x, k)", "float k = {3}")
    yield (
        "Clip from above",
        _graph("float[2,3] x", "float[2,3]", 'Clip(x, "", k)', "float k = {0.3}"),
    )
    yield "PRelu", _graph(f"{_IMAGE} x", _IMAGE, "PRelu(x, w)", _weights("w", 4, 1, 1))


def _types() -> Cases:
    for kind in ("double", "float16", "int32", "int64"):
        for op in ("Add", "Mul", "Max"):
            inputs = f"{kind}[2,3] a, {kind}[2,3] b"
            yield f"{op} of {kind}", _graph(inputs, f"{kind}[2,3]", f"{op}(a, b)")
    for op in ("Div", "Mod"):
        yield f"{op} of integers", _graph("int64[8] x", "int64[8]", f"{op}(x, k)", "int64 k = {7}")
    for op in ("And", "Or", "Xor"):
        yield op, _graph("bool[2,4] a, bool[4] b", "bool[2,4]", f"{op}(a, b)")
    for kind, code in (("int64", 7), ("int32", 6), ("bool", 9)):
        yield f"Cast to {kind}", _graph("float[2,8] x", f"{kind}[2,8]", f"Cast<to = {code}>(x)")
        yield f"Cast from {kind}", _graph(f"{kind}[2,8] x", "float[2,8]", "Cast<to = 1>(x)")


def _layers() -> Cases:
    image, matrix = f"{_IMAGE} x", "float[4,4] x"
    for attrs in (
        "group = 1",
        "pads = [0, 1, 2, 1]",
        "strides = [2, 1]",
        "dilations = [2, 2]",
        'auto_pad = "SAME_LOWER"',
    ):
        constants = _weights("w", 4, 4, 2, 2), _weights("b", 4)
        for op in ("Conv", "ConvTranspose"):
            yield (
                f"{op} with {attrs}",
                _graph(image, _floats(4), f"{op}<{attrs}>(x, w, b)", *constants),
            )
    yield (
        "grouped Conv",
        _graph(image, _floats(4), "Conv<group = 2>(x, w)", _weights("w", 4, 2, 3, 3)),
    )
    yield "1-D Conv", _graph("float[2,4,9] x", _floats(3), "Conv(x, w)", _weights("w", 3, 4, 3))
    for attrs in ("transA = 0", "transA = 1", "transB = 1", "alpha = 0.5, beta = 2.0"):
        constants = _weights("w", 4, 4), _weights("b", 4)
        yield (
            f"Gemm with {attrs}",
            _graph(matrix, "float[4,4]", f"Gemm<{attrs}>(x, w, b)", *constants),
        )
    for a, b, rank in (("2,3,4", "4,5", 3), ("2,1,3,4", "1,2,4,5", 4), ("2,3,4", "4", 2)):
        inputs = f"float[{a}] a, float[{b}] b"
        yield f"MatMul of [{a}] and [{b}]", _graph(inputs, _floats(rank), "MatMul(a, b)")
    inputs = "float[2,3,4] a, float[2,5,4] b"
    yield "Einsum", _graph(inputs, "float[2,3,5]", 'Einsum<equation = "bik,bjk->bij">(a, b)')
    per_channel = [_weights(name, 4) for name in ("s", "bb", "mean", "spread")]
    yield (
        "BatchNormalization",
        _graph(image, _IMAGE, "BatchNormalization(x, s, bb, mean, spread)", *per_channel),
    )
    yield (
        "InstanceNormalization",
        _graph(image, _IMAGE, "InstanceNormalization(x, s, bb)", *per_channel[:2]),
    )
    for node in ("LayerNormalization(x, s, bb)", "LayerNormalization(x, s)"):
        yield node, _graph("float[2,3,4] x", "float[2,3,4]", node, *per_channel[:2])


def _pools() -> Cases:
    image = f"{_IMAGE} x"
    even, uneven = "pads = [1, 1, 1, 1]", "pads = [0, 0, 1, 1]"
    shared = ("strides = [2, 2]", even, uneven, "strides = [2, 2], ceil_mode = 1")
    counting = [f"{pads}, count_include_pad = 1" for pads in (even, uneven)]
    for op, choices in (("MaxPool", shared), ("AveragePool", (*shared, *counting))):
        for attrs in choices:
            node = f"{op}<kernel_shape = [3, 3], {attrs}>(x)"
            yield f"{op} with {attrs}", _graph(image, _floats(4), node)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield op, _graph(image, _floats(4), f"{op}(x)")
    for mode in ("nearest", "linear", "cubic"):
        for coordinates in ("half_pixel", "asymmetric", "align_corners"):
            attrs = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
            node, scales = f'Resize<{attrs}>(x, "", s)', "float[4] s = {1, 1, 2, 2}"
            yield f"{mode} Resize with {coordinates}", _graph(image, _floats(4), node, scales)


def _reductions() -> Cases:
    cube = "float[2,3,4] x"
    for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"):
        yield f"{op} of the last axis", _graph(cube, "float[2,3,1]", f"{op}(x, a)", _ints("a", -1))
        node = f"{op}<keepdims = 0>(x, a)"
        yield f"{op} of two axes apart", _graph(cube, "float[3]", node, _ints("a", 0, 2))
    for op in ("Softmax", "LogSoftmax"):
        for axis in (0, 1, -1):
            yield f"{op} along {axis}", _graph(cube, "float[2,3,4]", f"{op}<axis = {axis}>(x)")
    yield "ArgMax", _graph(cube, "int64[2,1,4]", "ArgMax<axis = 1>(x)")
    yield "CumSum", _graph(cube, "float[2,3,4]", "CumSum(x, a)", "int64 a = {1}")


def _movement() -> Cases:
    cube = "float[2,3,4] x"
    yield "Transpose", _graph(cube, "float[4,2,3]", "Transpose<perm = [2, 0, 1]>(x)")
    yield "Reshape with 0 and -1", _graph(cube, "float[2,12]", "Reshape(x, s)", _ints("s", 0, -1))
    yield "Flatten", _graph(cube, "float[6,4]", "Flatten<axis = 2>(x)")
    yield "Unsqueeze of two axes", _graph(cube, _floats(5), "Unsqueeze(x, a)", _ints("a", 0, -1))
    yield "Squeeze", _graph("float[2,1,4] x", "float[2,4]", "Squeeze(x, a)", _ints("a", 1))
    yield "Expand", _graph("float[3,1] x", "float[2,3,4]", "Expand(x, s)", _ints("s", 2, 1, 4))
    yield "Tile", _graph(cube, _floats(3), "Tile(x, r)", _ints("r", 1, 2, 2))
    yield "Concat", _graph(cube, _floats(3), "Concat<axis = -2>(x, x)")
    yield "Trilu", _graph(cube, "float[2,3,4]", "Trilu<upper = 0>(x)")
    for step, start, end in ((1, 1, 99), (2, 0, 4), (-1, -1, -99)):
        constants = _ints("s", start), _ints("e", end), _ints("a", 2), _ints("t", step)
        yield (
            f"Slice with step {step}",
            _graph(cube, _floats(3), "Slice(x, s, e, a, t)", *constants),
        )
    for indices, rank in (("int64 i = {-1}", 2), (_ints("i", 2, -3), 3)):
        yield f"Gather of {indices}", _graph(cube, _floats(rank), "Gather<axis = 1>(x, i)", indices)
    yield "GatherND", _graph(cube, "float[2,4]", "GatherND(x, i)", "int64[2,2] i = {0, 1, 1, 2}")
    updates = f"{cube}, float[1,4] u"
    yield (
        "ScatterND",
        _graph(updates, "float[2,3,4]", "ScatterND(x, i, u)", "int64[1,2] i = {1, 2}"),
    )
    for mode in ("constant", "reflect", "edge"):
        node, pads = f'Pad<mode = "{mode}">(x, p)', _ints("p", 0, 0, 1, 2, 0, 0, 2, 1)
        yield f"{mode} Pad", _graph(f"{_IMAGE} x", _floats(4), node, pads)
    for mode in ("DCR", "CRD"):
        node = f'DepthToSpace<blocksize = 2, mode = "{mode}">(x)'
        yield f"DepthToSpace in {mode} order", _graph("float[1,8,2,3] x", _floats(4), node)
