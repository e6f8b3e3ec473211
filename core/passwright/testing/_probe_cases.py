"""Small models of one operator each, over broadcasts, attributes and types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passwright.testing._probe_corners import corners
from passwright.testing._probe_text import Cases, codes, floats, graph, ints, irregular

_IMAGE = "float[2,4,7,6]"
_UNARY = """Abs Neg Relu Sigmoid Tanh Exp Erf Floor Ceil Round Sign Sin Cos Softplus Softsign Elu
    Selu Celu LeakyRelu HardSigmoid HardSwish Mish Reciprocal Identity Tan Atan Sinh Cosh Asinh
    ThresholdedRelu Shrink"""
_BROADCASTS = {
    "equal shapes": ("2,3,4", "2,3,4"),
    "a row": ("2,3,4", "4"),
    "a row first": ("4", "2,3,4"),
    "a column": ("2,3,4", "2,3,1"),
    "both ways": ("2,1,4", "1,3,1"),
}


def probe_cases() -> dict[str, str]:
    """The built-in cases of `probe`, by name, as graphs in ONNX text for opsets from 18."""
    groups = [_elementwise, _types, _selections, _layers, _recurrent, _quantized, _pools]
    groups += [_resizes, _reductions, _movement, _lookups, _newer, corners]
    return {name: text for group in groups for name, text in group()}


def _elementwise() -> Cases:
    for op in _UNARY.split():
        yield op, graph("float[2,3,4] x", "float[2,3,4]", f"{op}(x)")
    for op in ("IsNaN", "IsInf"):
        yield op, graph("float[2,3,4] x", "bool[2,3,4]", f"{op}(x)")
    for how, (a, b) in _BROADCASTS.items():
        inputs = f"float[{a}] a, float[{b}] b"
        for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Mean"):
            yield f"{op} of {how}", graph(inputs, "float[2,3,4]", f"{op}(a, b)")
        yield f"Less of {how}", graph(inputs, "bool[2,3,4]", "Less(a, b)")
        yield f"Where of {how}", graph(f"bool[{b}] c, {inputs}", "float[2,3,4]", "Where(c, a, b)")
    three = "float[2,3,4] a, float[2,3,4] c"
    yield (
        "Sum of three with a bias",
        graph(three, "float[2,3,4]", "Sum(a, b, c)", irregular("b", 4)),
    )
    yield "Pow of 3", graph("float[2,3] x", "float[2,3]", "Pow(x, k)", "float k = {3}")
    yield (
        "Clip from above",
        graph("float[2,3] x", "float[2,3]", 'Clip(x, "", k)', "float k = {0.3}"),
    )
    yield "PRelu", graph(f"{_IMAGE} x", _IMAGE, "PRelu(x, w)", irregular("w", 4, 1, 1))


def _types() -> Cases:
    for kind in ("double", "float16", "int32", "int64"):
        for op in ("Add", "Mul", "Max"):
            inputs = f"{kind}[2,3] a, {kind}[2,3] b"
            yield f"{op} of {kind}", graph(inputs, f"{kind}[2,3]", f"{op}(a, b)")
    for op in ("Div", "Mod"):
        yield f"{op} of integers", graph("int64[8] x", "int64[8]", f"{op}(x, k)", "int64 k = {7}")
    for op in ("Abs", "Neg", "Sign"):
        yield f"{op} of integers", graph("int64[8] x", "int64[8]", f"{op}(x)")
    for node in ("Clip(x, k, n)", "Min(x, k)", "Pow(x, k)", "BitwiseAnd(x, n)"):
        constants = "int64 k = {2}", "int64 n = {5}"
        yield f"{node} of integers", graph("int64[8] x", "int64[8]", node, *constants)
    for op in ("Div", "Mod"):
        negatives = ints("k", -7, 7, -9, 20, -31, 1, 2, -3)
        node = f"t = Add(x, n)  y = {op}(k, t)"
        yield (
            f"{op} of negative integers",
            graph("int64[8] x", "int64[8]", node, negatives, "int64 n = {2}"),
        )
    yield (
        "Mod of floats",
        graph("float[8] x", "float[8]", "Mod<fmod = 1>(x, k)", "float k = {0.3}"),
    )
    yield "Pow to an integer", graph("float[8] x", "float[8]", "Pow(x, k)", "int64 k = {2}")
    yield "CastLike", graph("int64[8] x, float[2] like", "float[8]", "CastLike(x, like)")
    yield "Not", graph("bool[2,4] x", "bool[2,4]", "Not(x)")
    for op in ("Equal", "LessOrEqual", "GreaterOrEqual"):
        yield op, graph("int64[2,1,4] a, int64[1,3,1] b", "bool[2,3,4]", f"{op}(a, b)")
    for op in ("And", "Or", "Xor"):
        yield op, graph("bool[2,4] a, bool[4] b", "bool[2,4]", f"{op}(a, b)")
    for kind, code in (("int64", 7), ("int32", 6), ("bool", 9)):
        yield f"Cast to {kind}", graph("float[2,8] x", f"{kind}[2,8]", f"Cast<to = {code}>(x)")
        yield f"Cast from {kind}", graph(f"{kind}[2,8] x", "float[2,8]", "Cast<to = 1>(x)")


def _selections() -> Cases:
    full, part = "[2,3,4]", "[2,1,4]"
    for how, (c, a, b) in {
        "its condition": (part, full, full),
        "its first choice": (full, part, full),
        "its last choice": (full, full, part),
        "its condition and a number": (part, "", full),
        "its condition and a number last": (part, full, ""),
        "a number and its first choice": (full, part, ""),
        "a number and its last choice": (full, "", part),
        "two numbers": (full, "", ""),
    }.items():
        inputs = f"bool{c} c, float{a} a, float{b} b"
        yield f"Where that broadcasts {how}", graph(inputs, f"float{full}", "Where(c, a, b)")
    masked = "Where(c, k, x)", "float k = {-inf}"
    yield "Where with an infinity", graph("bool[2,4] c, float[2,4] x", "float[2,4]", *masked)
    yield (
        "Where of integers",
        graph("bool[8] c, int64[8] a, int64[8] b", "int64[8]", "Where(c, a, b)"),
    )


def _layers() -> Cases:
    constants: Sequence[str]
    image, matrix = f"{_IMAGE} x", "float[4,4] x"
    for attrs in (
        "group = 1",
        "pads = [0, 1, 2, 1]",
        "strides = [2, 1]",
        "dilations = [2, 2]",
        'auto_pad = "SAME_LOWER"',
        'auto_pad = "SAME_UPPER", strides = [2, 2]',
    ):
        constants = irregular("w", 4, 4, 2, 2), irregular("b", 4)
        for op in ("Conv", "ConvTranspose"):
            yield (
                f"{op} with {attrs}",
                graph(image, floats(4), f"{op}<{attrs}>(x, w, b)", *constants),
            )
    yield (
        "grouped Conv",
        graph(image, floats(4), "Conv<group = 2>(x, w)", irregular("w", 4, 2, 3, 3)),
    )
    yield "1-D Conv", graph("float[2,4,9] x", floats(3), "Conv(x, w)", irregular("w", 3, 4, 3))
    yield (
        "3-D Conv",
        graph("float[1,2,4,4,4] x", floats(5), "Conv(x, w)", irregular("w", 3, 2, 2, 2, 2)),
    )
    yield (
        "Conv with computed weights",
        graph(f"{image}, float[3,4,2,2] w", floats(4), "Conv(x, w)"),
    )
    for attrs, channels in (
        ("strides = [2, 2], output_padding = [1, 1]", 3),
        ("group = 2", 2),
        ("group = 4", 1),
    ):
        node, weights = f"ConvTranspose<{attrs}>(x, w)", irregular("w", 4, channels, 3, 3)
        yield f"ConvTranspose with {attrs}", graph(image, floats(4), node, weights)
    node, weights = "ConvTranspose<strides = [2], pads = [1, 1]>(x, w)", irregular("w", 4, 3, 4)
    yield "1-D ConvTranspose", graph("float[2,4,9] x", floats(3), node, weights)
    for attrs in ("transA = 0", "transA = 1", "transB = 1", "alpha = 0.5, beta = 2.0"):
        constants = irregular("w", 4, 4), irregular("b", 4)
        yield (
            f"Gemm with {attrs}",
            graph(matrix, "float[4,4]", f"Gemm<{attrs}>(x, w, b)", *constants),
        )
    for a, b, rank in (("2,3,4", "4,5", 3), ("2,1,3,4", "1,2,4,5", 4), ("2,3,4", "4", 2)):
        inputs = f"float[{a}] a, float[{b}] b"
        yield f"MatMul of [{a}] and [{b}]", graph(inputs, floats(rank), "MatMul(a, b)")
    inputs = "float[2,3,4] a, float[2,5,4] b"
    yield "Einsum", graph(inputs, "float[2,3,5]", 'Einsum<equation = "bik,bjk->bij">(a, b)')
    per_channel = [irregular(name, 4) for name in ("s", "bb", "mean", "spread")]
    yield (
        "BatchNormalization",
        graph(image, _IMAGE, "BatchNormalization(x, s, bb, mean, spread)", *per_channel),
    )
    yield (
        "InstanceNormalization",
        graph(image, _IMAGE, "InstanceNormalization(x, s, bb)", *per_channel[:2]),
    )
    for node in ("LayerNormalization(x, s, bb)", "LayerNormalization(x, s)"):
        yield node, graph("float[2,3,4] x", "float[2,3,4]", node, *per_channel[:2])
    node, constants = (
        "LayerNormalization<axis = 1>(x, s, bb)",
        [irregular(n, 3, 4) for n in ("s", "bb")],
    )
    yield (
        "LayerNormalization of two axes",
        graph("float[2,3,4] x", "float[2,3,4]", node, *constants),
    )
    for node in (
        "LpNormalization(x)",
        "LRN<size = 3>(x)",
        "MeanVarianceNormalization<axes = [2, 3]>(x)",
    ):
        yield node, graph(image, _IMAGE, node)


def _recurrent() -> Cases:
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        choices = {
            'direction = "forward"': 1,
            'direction = "reverse"': 1,
            'direction = "bidirectional"': 2,
        }
        if op == "GRU":
            choices["linear_before_reset = 1"] = 1
        for attrs, ways in choices.items():
            sizes = {"w": (3 * gates, 4), "rr": (3 * gates, 3), "bias": (6 * gates,)}
            constants = [irregular(name, ways, *each) for name, each in sizes.items()]
            node = f"{op}<hidden_size = 3, {attrs}>(x, w, rr, bias)"
            yield f"{op} with {attrs}", graph("float[5,2,4] x", floats(4), node, *constants)


def _quantized() -> Cases:
    constants: Sequence[str]
    cube, scale = "float[2,3,4] x", "float s = {0.02}"
    for kind in ("uint8", "int8"):
        zero = f"{kind} z = {{9}}"
        nodes = "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)"
        yield f"QuantizeLinear to {kind} and back", graph(cube, "float[2,3,4]", nodes, scale, zero)
        nodes = "t = DequantizeLinear<axis = 1>(w, s, z)  y = MatMul(x, t)"
        constants = codes(kind, "w", 4, 5), irregular("s", 5), codes(kind, "z", 5)
        yield f"MatMul with {kind} weights", graph(cube, floats(3), nodes, *constants)
        for zeros, how in ((zero, "one zero point"), (codes(kind, "z", 5), "one for each column")):
            nodes = "q, s, qz = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, qz, z)"
            constants = codes(kind, "w", 4, 5), zeros
            yield (
                f"MatMulInteger of {kind} with {how}",
                graph(cube, "int32[2,3,5]", nodes, *constants),
            )
        nodes = "q = Gather(w, i)  y = DequantizeLinear(q, s, z)"
        constants = codes(kind, "w", 16, 4), scale, zero
        yield f"Gather of {kind} weights", graph("int64[2,3] i", "float[2,3,4]", nodes, *constants)
    nodes = "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"
    yield "DynamicQuantizeLinear and back", graph(cube, "float[2,3,4]", nodes)
    nodes = "q, s, z = DynamicQuantizeLinear(x)  y = ConvInteger(q, w, z, wz)"
    constants = codes("uint8", "w", 3, 4, 2, 2), "uint8 wz = {9}"
    yield "ConvInteger", graph(f"{_IMAGE} x", "int32[?,?,?,?]", nodes, *constants)


def _pools() -> Cases:
    image = f"{_IMAGE} x"
    even, uneven = "pads = [1, 1, 1, 1]", "pads = [0, 0, 1, 1]"
    shared = ("strides = [2, 2]", even, uneven, "strides = [2, 2], ceil_mode = 1")
    counting = [f"{pads}, count_include_pad = 1" for pads in (even, uneven)]
    for op, choices in (("MaxPool", shared), ("AveragePool", (*shared, *counting))):
        for attrs in choices:
            node = f"{op}<kernel_shape = [3, 3], {attrs}>(x)"
            yield f"{op} with {attrs}", graph(image, floats(4), node)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield op, graph(image, floats(4), f"{op}(x)")
        yield f"1-D {op}", graph("float[2,4,9] x", floats(3), f"{op}(x)")
    for op in ("MaxPool", "AveragePool"):
        node = f"{op}<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)"
        yield f"1-D {op}", graph("float[2,4,9] x", floats(3), node)
        node = f'{op}<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(x)'
        yield f"{op} with SAME_UPPER", graph(image, floats(4), node)
    node = "MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)"
    yield "MaxPool with dilations", graph(image, floats(4), node)


def _resizes() -> Cases:
    image = f"{_IMAGE} x"
    for mode in ("nearest", "linear", "cubic"):
        for coordinates in ("half_pixel", "asymmetric", "align_corners"):
            attrs = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
            node, scales = f'Resize<{attrs}>(x, "", s)', "float[4] s = {1, 1, 2, 2}"
            yield f"{mode} Resize with {coordinates}", graph(image, floats(4), node, scales)
    for attrs in (
        'nearest_mode = "round_prefer_floor"',
        'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"',
        'mode = "linear"',
        'mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"',
        'mode = "linear", antialias = 1',
    ):
        node, sizes = f'Resize<{attrs}>(x, "", "", s)', ints("s", 2, 4, 4, 11)
        yield f"Resize to sizes with {attrs}", graph(image, floats(4), node, sizes)
    node, scales = 'Resize<mode = "linear">(x, "", s)', "float[3] s = {1, 1, 2}"
    yield "1-D Resize", graph("float[2,4,9] x", floats(3), node, scales)
    node, scales = 'Resize<axes = [2, 3], mode = "linear">(x, "", s)', "float[2] s = {2, 3}"
    yield "Resize with axes", graph(image, floats(4), node, scales)
    yield "GridSample", graph(f"{image}, float[2,3,3,2] g", floats(4), "GridSample(x, g)")


def _reductions() -> Cases:
    cube = "float[2,3,4] x"
    for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"):
        yield f"{op} of the last axis", graph(cube, "float[2,3,1]", f"{op}(x, a)", ints("a", -1))
        node = f"{op}<keepdims = 0>(x, a)"
        yield f"{op} of two axes apart", graph(cube, "float[3]", node, ints("a", 0, 2))
    for op in ("ReduceL1", "ReduceSumSquare", "ReduceLogSumExp"):
        yield op, graph(cube, "float[2,1,4]", f"{op}(x, a)", ints("a", 1))
    yield "ReduceMax of all axes", graph(cube, "float", "ReduceMax<keepdims = 0>(x)")
    yield (
        "ReduceSum of integers",
        graph("int64[2,4] x", "int64[2,1]", "ReduceSum(x, a)", ints("a", 1)),
    )
    yield "TopK", graph(cube, "int64[2,3,2]", "values, y = TopK(x, k)", ints("k", 2))
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        for axis in (0, 1, -1):
            yield f"{op} along {axis}", graph(cube, "float[2,3,4]", f"{op}<axis = {axis}>(x)")
    yield "ArgMax", graph(cube, "int64[2,1,4]", "ArgMax<axis = 1>(x)")
    yield "CumSum", graph(cube, "float[2,3,4]", "CumSum(x, a)", "int64 a = {1}")


def _movement() -> Cases:
    constants: Sequence[str]
    cube = "float[2,3,4] x"
    yield "Transpose", graph(cube, "float[4,2,3]", "Transpose<perm = [2, 0, 1]>(x)")
    yield "Reshape with 0 and -1", graph(cube, "float[2,12]", "Reshape(x, s)", ints("s", 0, -1))
    yield "Flatten", graph(cube, "float[6,4]", "Flatten<axis = 2>(x)")
    yield "Unsqueeze of two axes", graph(cube, floats(5), "Unsqueeze(x, a)", ints("a", 0, -1))
    yield "Squeeze", graph("float[2,1,4] x", "float[2,4]", "Squeeze(x, a)", ints("a", 1))
    yield "Expand", graph("float[3,1] x", "float[2,3,4]", "Expand(x, s)", ints("s", 2, 1, 4))
    yield "Tile", graph(cube, floats(3), "Tile(x, r)", ints("r", 1, 2, 2))
    yield "Concat", graph(cube, floats(3), "Concat<axis = -2>(x, x)")
    yield "Trilu", graph(cube, "float[2,3,4]", "Trilu<upper = 0>(x)")
    for step, start, end in ((1, 1, 99), (2, 0, 4), (-1, -1, -99)):
        constants = ints("s", start), ints("e", end), ints("a", 2), ints("t", step)
        yield (
            f"Slice with step {step}",
            graph(cube, floats(3), "Slice(x, s, e, a, t)", *constants),
        )
    for indices, rank in (("int64 i = {-1}", 2), (ints("i", 2, -3), 3)):
        yield f"Gather of {indices}", graph(cube, floats(rank), "Gather<axis = 1>(x, i)", indices)
    yield "GatherND", graph(cube, "float[2,4]", "GatherND(x, i)", "int64[2,2] i = {0, 1, 1, 2}")
    updates = f"{cube}, float[1,4] u"
    yield (
        "ScatterND",
        graph(updates, "float[2,3,4]", "ScatterND(x, i, u)", "int64[1,2] i = {1, 2}"),
    )
    for mode in ("constant", "reflect", "edge"):
        node, pads = f'Pad<mode = "{mode}">(x, p)', ints("p", 0, 0, 1, 2, 0, 0, 2, 1)
        yield f"{mode} Pad", graph(f"{_IMAGE} x", floats(4), node, pads)
    for mode in ("DCR", "CRD"):
        node = f'DepthToSpace<blocksize = 2, mode = "{mode}">(x)'
        yield f"DepthToSpace in {mode} order", graph("float[1,8,2,3] x", floats(4), node)
    yield "SpaceToDepth", graph("float[1,2,4,6] x", floats(4), "SpaceToDepth<blocksize = 2>(x)")
    yield "Pad that crops", graph(cube, floats(3), "Pad(x, p)", ints("p", 0, 0, -1, 0, 1, 0))
    constants = ints("p", 1, 2), "float k = {0.7}", ints("a", -1)
    yield "Pad with axes", graph(cube, floats(3), "Pad(x, p, k, a)", *constants)
    node = "a, b, y = Split<axis = 1, num_outputs = 3>(x)"
    yield "Split into unequal parts", graph("float[2,8] x", floats(2), node)
    node, sizes = "Reshape<allowzero = 1>(x, s)", ints("s", -1, 4)
    yield "Reshape with allowzero", graph(cube, "float[6,4]", node, sizes)
    yield "Shape with a start", graph(cube, "int64[2]", "Shape<start = -2>(x)")


def _lookups() -> Cases:
    constants: Sequence[str]
    cube, places = "float[2,3,4] x", "int64[2,1,4] i = {0, 2, 1, -1, 2, 0, -2, 1}"
    yield "GatherElements", graph(cube, "float[2,1,4]", "GatherElements<axis = 1>(x, i)", places)
    node, rows = "GatherND<batch_dims = 1>(x, i)", "int64[2,1] i = {2, 1}"
    yield "GatherND with batch_dims", graph(cube, "float[2,4]", node, rows)
    yield (
        "Gather of booleans",
        graph("bool[2,4] x", "bool[2,2]", "Gather<axis = 1>(x, i)", ints("i", 3, 1)),
    )
    rows = "int64[2,2] i = {0, 1, 1, 2}"
    yield "GatherND of booleans", graph("bool[2,4] x", "bool[2]", "GatherND(x, i)", rows)
    for reduction in ("none", "add"):
        node = f'ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)'
        inputs = f"{cube}, float[2,1,4] u"
        yield f"ScatterElements with {reduction}", graph(inputs, "float[2,3,4]", node, places)
    constants = "int64 n = {20}", "float[2] v = {0, 1}"
    yield "OneHot", graph("int64[2,3] i", floats(3), "OneHot(i, n, v)", *constants)
    yield "NonZero", graph("bool[3,4] x", "int64[2,?]", "NonZero(x)")


def _newer() -> Cases:
    """Operators that came after opset 18, each at its first opset."""
    cube, scales = "float[2,4,6] x", [irregular(name, 4) for name in ("s", "bb")]
    heads = "float[1,2,3,4] x, float[1,2,5,4] k, float[1,2,5,4] v"
    tables = "float[1,2,3,4] x, float[1,3,2] cos, float[1,3,2] sin"
    cases: list[tuple[Any, ...]] = [
        (20, cube, 3, "Gelu(x)"),
        (20, cube, 3, 'Gelu<approximate = "tanh">(x)'),
        (21, cube, 3, "GroupNormalization<num_groups = 2>(x, s, bb)", *scales),
        (23, cube, 3, "RMSNormalization(x, s)", irregular("s", 6)),
        (23, heads, 4, "Attention(x, k, v)"),
        (23, heads, 4, "Attention<is_causal = 1>(x, k, v)"),
        (23, f"{heads}, float[1,1,3,5] mask", 4, "Attention(x, k, v, mask)"),
        (23, tables, 4, "RotaryEmbedding(x, cos, sin)"),
        (24, cube, 3, "Swish(x)"),
    ]
    for opset, inputs, rank, node, *constants in cases:
        header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
        yield node, header + graph(inputs, floats(rank), node, *constants)
