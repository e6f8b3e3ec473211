"""Operators that converters often lack, over their attributes, with fixed and dynamic sizes."""

import itertools

import numpy as np
import pytest

import passwright
from legalizing import check_avoiding
from support import assert_same, normal, operators, proto, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned):
    node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>(x, grid)'
    feed = {"x": normal(2, 3, 4, 5), "grid": 1.5 * normal(2, 6, 7, 2, seed=1)}
    check_avoiding(node, "GridSample", feed, [2, 4, 5, 6] if aligned else [], opset=20)
    if mode != "cubic":
        feed = {"x": normal(2, 3, 1, 4, 5), "grid": normal(2, 2, 6, 7, 3, seed=1)}
        check_avoiding(node, "GridSample", feed, opset=20)


@pytest.mark.parametrize(("padding", "expected"), [("zeros", [0, 0, 0]), ("border", [2, 1, 2])])
def test_grid_sample_far_outside(padding, expected):
    node = f'y = GridSample<padding_mode = "{padding}">(x, grid)'
    source = proto(f"g (float[1,1,1,2] x, float[1,1,3,2] grid) => (float[1,1,1,3] y) {{ {node} }}")
    grid = np.float32([[[[np.inf, 0], [-np.inf, 0], [3e38, 0]]]])
    [y] = run(
        passwright.optimize(source, avoid="GridSample"), x=np.float32([[[[1, 2]]]]), grid=grid
    )
    assert y.reshape(-1).tolist() == expected


@pytest.mark.parametrize(
    ("parts", "inverse", "half"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)]
)
@pytest.mark.parametrize("length", [None, 4, 9])
def test_dft(parts, inverse, half, length):
    x, given = normal(3, 6, 5, parts), {"n": np.array(length)} if length else {}
    signal = x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0]
    transform = getattr(np.fft, "i" * inverse + "r" * half + "fft")
    node = f"y = DFT<inverse = {inverse}, onesided = {half}>(x{', n' if length else ''})"
    for opset, along, sizes in (17, 1, "N,6,M"), (20, 2, "3,6,5"):
        source = proto(
            f"g (float[{sizes},{parts}] x) => (float[?,?,?,?] y) {{ {node} }}", opset, **given
        )
        spectrum = transform(signal, length, along)
        expected = np.stack([spectrum.real, spectrum.imag][: 2 - half * inverse], axis=-1)
        assert_same([expected.astype("f")], run(passwright.optimize(source, avoid="DFT"), x=x))


@pytest.mark.parametrize("operands", ["window", '"", n', "window, n"])
@pytest.mark.parametrize("half", [0, 1])
def test_stft(operands, half):
    node = f"y = STFT<onesided = {half}>(x, step, {operands})"
    constants = {"step": np.array(3), "window": normal(8, seed=1), "n": np.array(8)}
    check_avoiding(node, "STFT", {"x": normal(2, 21, 1)}, [2, 21], extremes=False, **constants)


@pytest.mark.parametrize("lengths", [[5, 5, 5], [3, 3, 3], [1, 5, 2]])
@pytest.mark.parametrize("time", [0, 1])
@pytest.mark.parametrize("avoid", ["ReverseSequence", "ReverseSequence,GatherElements"])
def test_reverse_sequence(lengths, time, avoid):
    node = f"y = ReverseSequence<time_axis = {time}, batch_axis = {1 - time}>(x, n)"
    x = normal(3, 5, 2) if time else normal(5, 3, 2)
    check_avoiding(node, avoid, {"x": x}, [5] * time, n=np.array(lengths))


@pytest.mark.parametrize("diagonal", [0, 1, -2, 2**63 - 2, -(2**63) + 9])
@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("choice", [{"avoid": "Trilu"}, {"opset": 13}])
def test_trilu(diagonal, upper, choice):
    text = f"g (float[2,M,4] x) => (float[2,M,4] y) {{ y = Trilu<upper = {upper}>(x, k) }}"
    x, rows, columns = normal(2, 3, 4), *np.indices((3, 4))
    kept = columns - rows >= diagonal if upper else columns - rows <= diagonal
    result = passwright.optimize(proto(text, k=np.array(diagonal)), **choice)
    assert_same([x * kept], run(result, x=x))


@pytest.mark.parametrize(("exclusive", "reverse"), list(itertools.product([0, 1], repeat=2)))
@pytest.mark.parametrize("size", [1, 2, 7, 8])
def test_cumulative_sum(exclusive, reverse, size):
    node = f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, along)"
    check_avoiding(node, "CumSum", {"x": normal(3, size, 5)}, [3], along=np.array(-2))


def test_a_cumulative_sum_of_large_integers():
    source = proto("g (int64[3] x) => (int64[3] y) <int64 a = {0}> { y = CumSum(x, a) }")
    [y] = run(passwright.optimize(source, avoid="CumSum"), x=np.array([2**60, 1, 1]))
    assert y.tolist() == [2**60, 2**60 + 1, 2**60 + 2]


@pytest.mark.parametrize("along", [0, 1, -1])
@pytest.mark.parametrize("dynamic", [[], [3, 5]])
def test_gather_elements(along, dynamic):
    indices = np.random.default_rng(0).integers(-3, 3, (2, 4, 3), dtype=np.int32)
    node = f"y = GatherElements<axis = {along}>(x, i)"
    check_avoiding(node, "GatherElements", {"x": normal(3, 4, 5)}, dynamic, i=indices)


@pytest.mark.parametrize(
    "node",
    [
        "LRN<size = 5, alpha = 0.3, bias = 2.0>",
        "LpNormalization<p = 1>",
        "LpNormalization<axis = 1>",
    ],
)
def test_normalizations(node):
    x = normal(2, 7, 3, 4)
    x[0] = 0
    check_avoiding(f"y = {node}(x)", node.partition("<")[0], {"x": x}, [2, 7], extremes=False)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    "attrs", ["antialias = 1", "exclude_outside = 1", "antialias = 1, exclude_outside = 1"]
)
def test_a_filtered_resize(mode, attrs):
    if mode == "cubic" or "antialias" in attrs:
        node = f'y = Resize<mode = "{mode}", {attrs}>(x, "", "", n)'
        check_avoiding(node, "Resize", {"x": normal(1, 2, 17, 6)}, n=np.array([1, 2, 5, 11]))


@pytest.mark.parametrize(
    ("node", "x", "w"),
    [("MatMulInteger", (2, 999), (999, 3)), ("ConvInteger", (1, 99, 3, 4), (2, 99, 3, 3))],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_long_sums_of_bytes(node, x, w, is_stored):
    feed = {"x": np.full(x, 255, np.uint8), "w": np.full(w, 255, np.uint8)}
    stored = {"w": feed.pop("w")} if is_stored else {}
    inputs = ", ".join(f"uint8{list(array.shape)} {name}" for name, array in feed.items())
    output = ",".join("?" * len(x))
    source = proto(f"g ({inputs}) => (int32[{output}] y) {{ y = {node}(x, w) }}", **stored)
    assert_same(run(source, **feed), run(passwright.optimize(source, avoid=node), **feed))


def loop(nodes):
    body = f"step (int64 i, bool c) => (bool d, float[3] o) {{ d = Identity(c)  {nodes} }}"
    text = f"g (float[3] x) => (float[4,3] y) {{ y = Loop(n, yes)<body = {body}> }}"
    return proto(text, n=np.array(4), yes=np.array(True))


@pytest.mark.parametrize(
    "draw",
    ["RandomNormalLike<seed = 1.0>(x)", "RandomUniform<seed = 2.0, shape = [3], low = -4.0>()"],
)
def test_each_step_of_an_unrolled_loop_draws_new_numbers(draw):
    source, x = loop(f"e = {draw}  o = Add(x, e)"), normal(3)
    result = passwright.optimize(source, avoid="Loop")
    assert "Loop" not in operators(result)
    assert_same(run(source, x=x), run(result, x=x))


def test_a_loop_stays_if_its_copies_would_draw_the_same():
    with pytest.raises(passwright.UsageError, match="cannot avoid Loop"):
        passwright.optimize(loop("p = Sigmoid(x)  o = Bernoulli<seed = 1.0>(p)"), avoid="Loop")
