"""The probe's cases for rarer forms, each of which some runtime has got wrong."""

from __future__ import annotations

from passwright.testing._probe_text import Cases, codes, floats, graph, ints, irregular

_CUBE, _IMAGE, _VOLUME = "float[2,3,4] x", "float[2,4,7,6] x", "float[1,2,4,4,4] x"


def corners() -> Cases:
    for group in (_arithmetic, _activations, _windows, _resizes, _indexing, _integers, _control):
        yield from group()


def _arithmetic() -> Cases:
    for op in ("Min", "Max"):
        inputs = f"{_CUBE}, float[4] b, float[3,1] c"
        yield f"{op} of three", graph(inputs, floats(3), f"{op}(x, b, c)")
    for op in ("Greater", "LessOrEqual", "GreaterOrEqual"):
        inputs = "float[2,1,4] a, float[1,3,1] b"
        yield f"{op} of floats both ways", graph(inputs, "bool[2,3,4]", f"{op}(a, b)")
    nodes = "t = Abs(x)  y = ReduceLogSum(t, a)"
    yield "ReduceLogSum", graph(_CUBE, floats(3), nodes, ints("a", 1))
    nodes = "t = Mul(x, k)  w = Floor(t)  h = Div(w, two)  y = Round(h)"
    constants = "float k = {4}", "float two = {2}"
    yield "Round of halves", graph(_CUBE, floats(3), nodes, *constants)
    for op in ("ArgMax", "ArgMin"):
        nodes = f"t = Sign(x)  y = {op}<axis = 2, select_last_index = 1>(t)"
        yield f"{op} of the last index", graph(_CUBE, "int64[2,3,1]", nodes)
    nodes, factor = "t = Mul(x, k)  y = Cast<to = 1>(t)", "int64 k = {7000000000}"
    yield "Mul by a large integer", graph("int64[8] x", floats(1), nodes, factor)
    nodes = "s = Sin(x)  t = Cast<to = 9>(s)  y = Cast<to = 1>(t)"
    yield "Cast to bool and back", graph(_CUBE, floats(3), nodes)
    for op, node in ("ConstantOfShape", "<value = int16[1] {3}>(s)"), ("Expand", "(k, s)"):
        nodes = f"s = Shape(x)  c = {op}{node}  i = Cast<to = 5>(x)  t = Concat<axis = 0>(c, i)"
        nodes += "  y = Cast<to = 1>(t)"
        yield f"{op} of int16", graph("float[N,3] x", floats(2), nodes, "int16 k = {3}")
    for op, operands in ("Reshape", "x, n"), ("Expand", "x, n"), ("ConstantOfShape", "n"):
        nodes = f"n = Where(flag, k, other)  y = {op}({operands})"
        constants = ints("k", 1, 4), ints("other", 2, 2 if op == "Reshape" else 4)
        model = graph("float[4] x, bool[1] flag", floats(2), nodes, *constants)
        yield f"{op} to sizes from the data", model
    inputs = "float16[3,3] x, float16[3] b"
    yield "Gemm of float16", graph(inputs, "float16[3,3]", "Gemm(x, x, b)")
    yield "square of integers", graph("int64[8] x", "int64[8]", "Mul(x, x)")
    yield "DFT", graph("float[1,8,2] x", floats(3), "DFT(x)")
    constants = "int64 step = {4}", "int64 n = {8}"
    nodes = 't = STFT(x, step, "", n)  y = ReduceSumSquare(t, last)'
    yield "STFT", graph("float[1,20,1] x", floats(4), nodes, *constants, ints("last", 3))


def _control() -> Cases:
    constants = "int64 n = {3}", "bool go = {1}"
    step = "d = Identity(c)  t = Add(s, x)"
    body = f"step (int64 i, bool c, float[4] s) => (bool d, float[4] t) {{ {step} }}"
    yield "Loop", graph("float[4] x", floats(1), f"Loop<body = {body}>(n, go, x)", *constants)
    step = "d = Less(i, n)  f = Cast<to = 1>(i)  t = Add(f, x)"
    body = f"step (int64 i, bool c) => (bool d, float[4] t) {{ {step} }}"
    node = f"Loop<body = {body}>(n, go)"
    yield "Loop that stacks", graph("float[4] x", floats(2), node, *constants)
    body = "step (float[4] row) => (float[4] t) { t = Tanh(row) }"
    yield "Scan", graph("float[3,4] x", floats(2), f"Scan<num_scan_inputs = 1, body = {body}>(x)")
    branches = """
        then_branch = high () => (float[2,3,4] a) { a = Relu(x) },
        else_branch = low () => (float[2,3,4] b) { b = Neg(x) }"""
    yield "If of a matrix", graph(f"{_CUBE}, bool[1,1] c", floats(3), f"If<{branches}>(c)")


def _activations() -> Cases:
    yield "LogSoftmax by default", graph(_CUBE, floats(3), "LogSoftmax(x)")
    yield "PRelu along the last axis", graph(_CUBE, floats(3), "PRelu(x, w)", irregular("w", 4))
    for op in ("Tanh", "Sigmoid", "Softplus", "LogSoftmax", "ReduceLogSumExp"):
        nodes = f"t = Mul(x, k)  y = {op}(t)"
        yield f"{op} of large numbers", graph(_CUBE, floats(3), nodes, "float k = {300}")
    gelu = """
        m = Mul(a, t)  square = Mul(t, m)  cube = Mul(t, square)  p = Add(t, cube)  q = Mul(b, p)
        r = Tanh(q)  u = Add(one, r)  v = Mul(half, u)  y = Mul(t, v)"""
    numbers = {"a": 0.044715, "b": 0.7978845834732056, "one": 1, "half": 0.5}
    constants = [f"float {name} = {{{number}}}" for name, number in numbers.items()]
    constants += [irregular("w", 3, 4, 3, 1), ints("last", 3)]
    nodes = f"c = Conv(x, w)  s = Squeeze(c, last)  t = Abs(s) {gelu}"
    yield "Gelu spelled out", graph("float[2,4,9,1] x", floats(3), nodes, *constants)


def _windows() -> Cases:
    window = "kernel_shape = [3, 2], strides = [1, 1]"
    for op, attrs in (
        ("MaxPool", 'auto_pad = "SAME_LOWER"'),
        ("MaxPool", "dilations = [2, 2]"),
        ("AveragePool", "pads = [0, 0, 1, 1], count_include_pad = 1"),
    ):
        node = f"{op}<{window}, {attrs}>(x)"
        yield f"{op} with strides and {attrs}", graph(_IMAGE, floats(4), node)
    node = "MaxPool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x)"
    nodes = "t = Conv(x, w)  y = InstanceNormalization(t, s, bb)"
    constants = irregular("w", 16, 4, 3), irregular("s", 16), irregular("bb", 16)
    name = "InstanceNormalization after a 1-D Conv"
    yield name, graph("float[2,4,9] x", floats(3), nodes, *constants)
    yield "3-D MaxPool", graph(_VOLUME, floats(5), node)
    yield "3-D GlobalAveragePool", graph("float[2,3,4,4,4] x", floats(5), "GlobalAveragePool(x)")


def _resizes() -> Cases:
    for mode, coordinates, rounding in (
        ("nearest", "asymmetric", "ceil"),
        ("linear", "align_corners", "floor"),
    ):
        attrs = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
        node = f'Resize<mode = "{mode}", {attrs}>(x, "", s)'
        scales = "float[4] s = {1, 1, 1.7, 0.7}"
        name = f"{mode} Resize by fractions with {coordinates} and {rounding}"
        yield name, graph(_IMAGE, floats(4), node, scales)
    node = 'Resize<mode = "nearest", nearest_mode = "floor">(x, "", "", s)'
    name = "nearest Resize to sizes with half_pixel and floor"
    yield name, graph(_IMAGE, floats(4), node, ints("s", 2, 4, 11, 4))
    node, scales = 'Resize<mode = "linear">(x, "", s)', "float[5] s = {1, 1, 2, 2, 2}"
    yield "3-D Resize", graph(_VOLUME, floats(5), node, scales)
    node = 'Resize<mode = "nearest">(x, "", s)'
    for name, factors in ("batch", "2, 1, 1, 1"), ("channels", "1, 2, 1, 1"):
        scales = f"float[4] s = {{{factors}}}"
        yield f"Resize of the {name}", graph(_IMAGE, floats(4), node, scales)
    attrs = 'mode = "cubic", exclude_outside = 1, coordinate_transformation_mode = "asymmetric"'
    node, scales = f'Resize<{attrs}>(x, "", s)', "float[4] s = {1, 1, 2, 2}"
    yield "Resize with exclude_outside", graph(_IMAGE, floats(4), node, scales)
    for attrs in ('mode = "bicubic"', 'padding_mode = "reflection", align_corners = 1'):
        nodes = f"t = Add(g, g)  y = GridSample<{attrs}>(x, t)"
        yield f"GridSample with {attrs}", graph(f"{_IMAGE}, float[2,3,3,2] g", floats(4), nodes)


def _indexing() -> Cases:
    for name, start, end, step in ("reverses", -1, -99, -1), ("starts too early", -99, 99, 1):
        cut = ints("s", start), ints("e", end), ints("a", 3), ints("t", step)
        for width in ("6", "W"):
            model = graph(f"float[2,4,7,{width}] x", floats(4), "Slice(x, s, e, a, t)", *cut)
            yield f"Slice that {name}, of the width {width}", model
    nodes = "t = Sign(r)  i = Cast<to = 7>(t)  y = GatherND(x, i)"
    yield "GatherND with computed indices", graph(f"{_CUBE}, float[6,2] r", floats(2), nodes)
    node, places = "ScatterND(x, i, u)", "int64[1,1] i = {-1}"
    yield (
        "ScatterND with a negative index",
        graph(f"{_CUBE}, float[1,3,4] u", floats(3), node, places),
    )
    yield (
        "Pad that crops an image",
        graph(_IMAGE, floats(4), "Pad(x, p)", ints("p", 0, 0, -1, -2, 0, 0, -1, 0)),
    )
    wrapping = graph(
        _IMAGE, floats(4), 'Pad<mode = "wrap">(x, p)', ints("p", 0, 0, 1, 2, 0, 0, 1, 1)
    )
    yield "Pad that wraps", f'<ir_version: 9, opset_import: ["" : 19]>{wrapping}'
    node = "ReverseSequence<time_axis = 1, batch_axis = 0>(x, n)"
    yield "ReverseSequence", graph(_CUBE, floats(3), node, ints("n", 2, 3))
    rows = "int64[2,2] i = {0, -1, -1, 2}"
    yield "GatherND with negative indices", graph(_CUBE, floats(2), "GatherND(x, i)", rows)
    node, places = "GatherElements<axis = 1>(x, i)", "int64[1,1,2] i = {1, 2}"
    yield "GatherElements from a part", graph(_CUBE, floats(3), node, places)
    node, places = 'ScatterND<reduction = "add">(x, i, u)', "int64[2,3] i = {1, 2, 3, 0, 1, 1}"
    yield "ScatterND with add", graph(f"{_CUBE}, float[2] u", floats(3), node, places)
    nodes = "t, none = Split<axis = 2>(x, s)  y = Tanh(t)"
    yield "Split with an empty part", graph(_CUBE, floats(3), nodes, ints("s", 4, 0))


def _integers() -> Cases:
    settings = "float s = {0.0213}", "uint8 z = {120}", "float sy = {0.171}"
    scales = "float[3] sw = {0.0113, 0.0071, 0.0157}", "int8[3] zw = {0, 0, 0}"
    for op, w, bias in (("QLinearConv", (3, 4, 2, 2), ", b"), ("QLinearMatMul", (6, 3), "")):
        layer = f"t = {op}(q, s, z, w, sw, zw, sy, z{bias})"
        nodes = f"q = QuantizeLinear(x, s, z)  {layer}  y = DequantizeLinear(t, sy, z)"
        weights = codes("int8", "w", *w), "int32[3] b = {900, -700, 40}"
        yield op, graph(_IMAGE, floats(4), nodes, *settings, *scales, *weights)
    nodes = "q = QuantizeLinear(x, s, z)  t = Concat<axis = 0>(q, q)  y = DequantizeLinear(t, s, z)"
    name = "Concat of int8 numbers"
    yield name, graph(_CUBE, floats(3), nodes, "float s = {0.0213}", "int8 z = {-9}")
    nodes = "i = Cast<to = 7>(x)  t = CumSum(i, a)  y = Cast<to = 1>(t)"
    yield "CumSum of a mask", graph("bool[2,6] x", floats(2), nodes, "int64 a = {1}")
    nodes = "i = Cast<to = 7>(x)  t = Pad(i, p)  y = Cast<to = 1>(t)"
    yield "Pad of a mask", graph("bool[2,6] x", floats(2), nodes, ints("p", 0, 1, 0, 2))
    nodes = "q = Gather(w, i)  y = Cast<to = 1>(q)"
    yield "Cast from int8", graph("int64[2,3] i", floats(3), nodes, codes("int8", "w", 16, 4))
    nodes = "q, s, z = DynamicQuantizeLinear(x)  y = Cast<to = 1>(q)"
    yield "DynamicQuantizeLinear", graph(_CUBE, floats(3), nodes)
