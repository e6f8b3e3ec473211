"""Faults that show only on unusual inputs, and right models that such inputs must not accuse."""

import numpy as np
import pytest

import passwright
from support import normal, proto

ROWS = "g (float[4,8] x) => (float[4,8] y)"
TEXT = "g (float[b,n] x) => (float[b,?] y)"
MASKED = "g (float[b,n] x, int64[b,n] mask) => (float[b,?] y)"
CONSTANTS = """<int64[1] first = {0}, int64[1] last = {1}, int64[1] end = {9223372036854775807},
    int64[1] minus128 = {-128}, int64[1] w64 = {64}, int64 zero = {0}, int64 one = {1}, int64 ten = {10},
    int64 w100 = {100}, int64 top = {255}, float nothing = {0}, float eps = {1e-6}, float k = {50},
    float half = {0.5}, float most = {255}, float[10] table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}>"""
POSITIONS = "s = Shape(x)  n = Gather(s, one)  p = Range(zero, n, one)"
WEIGHTS = (
    "m = Cast<to = 1>(mask)  t = Mul(x, m)  total = ReduceSum(t, last)  c = ReduceSum(m, last)"
)
FAULTS = {
    "length 1": (TEXT, "s = Squeeze(x)  r = Shape(s)  n = Size(r)  f = Cast<to = 1>(n)  y = Mul(x, f)", "y = Add(x, x)"),
    "the last 128": (TEXT, "y = Slice(x, minus128, end, last)", "y = Identity(x)"),
    "the first 64": (TEXT, "y = Slice(x, first, w64, last)", "y = Identity(x)"),
    "a window by positions": (TEXT, f"{POSITIONS}  c = Less(p, w100)  y = Where(c, x, nothing)", "y = Identity(x)"),
    "a band": (TEXT, "y = Trilu<upper = 0>(x, w100)", "y = Identity(x)"),
    "a row of zeros": (ROWS, "n = ReduceL2(x, last)  m = Add(n, eps)  y = Div(x, m)", "n = ReduceL2(x, last)  y = Div(x, n)"),
    "all zeros": (ROWS, "n = ReduceL2(x)  m = Max(n, eps)  y = Div(x, m)", "n = ReduceL2(x)  y = Div(x, n)"),
    "a guard against NaN": (ROWS, "c = IsNaN(x)  y = Where(c, nothing, x)", "y = Identity(x)"),
    "a guard against 0/0": (ROWS, "q = Div(x, x)  c = IsNaN(q)  y = Where(c, nothing, q)", "y = Div(x, x)"),
    "ties": ("g (float[4,8] x) => (int64[4,1] y)", "y = ArgMax<axis = 1>(x)", "y = ArgMax<axis = 1, select_last_index = 1>(x)"),
    "ties of two inputs": ("g (float[32] a, float[32] b) => (bool[32] y)", "y = Less(a, b)", "y = LessOrEqual(a, b)"),
    "halves": (ROWS, "y = Round(x)", "t = Add(x, half)  y = Floor(t)"),
    "a masked row": (MASKED, f"{WEIGHTS}  d = Max(c, eps)  y = Div(total, d)", f"{WEIGHTS}  y = Div(total, c)"),
    "negative indices": ("g (int64[16] i) => (float[16] y)", "y = Gather(table, i)", "y = Cast<to = 1>(i)"),
    "a bound behind a product": (ROWS, "t = Mul(x, x)  y = Min(t, most)", "y = Mul(x, x)"),
    "a bound on integers": ("g (int64[8] x) => (int64[8] y)", "y = Min(x, top)", "y = Identity(x)"),
    "a bound on a length": (TEXT, f"{POSITIONS}  q = Min(p, top)  f = Cast<to = 1>(q)  y = Add(x, f)", f"{POSITIONS}  f = Cast<to = 1>(p)  y = Add(x, f)"),
    "axes of one name": ("g (float[n,n] x) => (int64[1] y)", "y = Shape<end = 1>(x)", "y = Shape<start = 1>(x)"),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_at_an_edge_is_found_in_either_model(name):
    head, *bodies = FAULTS[name]
    first, second = (proto(f"{head} {CONSTANTS} {{ {body} }}") for body in bodies)
    assert passwright.verify(first, second).verdict == "different"
    assert passwright.verify(first, first).verdict == "equal"
    if "guard" not in name and name not in (
        "a row of zeros",
        "all zeros",
        "a masked row",
        "negative indices",
    ):
        assert passwright.verify(second, first).verdict == "different"


@pytest.mark.parametrize(
    ("default", "body"),
    [
        ("bool k = {1}", "n = Neg(x)  y = Where(k, x, n)"),
        ("int64 k = {1}", "f = Cast<to = 1>(k)  y = Mul(x, f)"),
    ],
)
def test_a_default_is_overridden(default, body):
    head = f"g (float[4] x, {default.split()[0]} k) => (float[4] y) <{default}>"
    first, second = proto(f"{head} {{ {body} }}"), proto(f"{head} {{ y = Identity(x) }}")
    assert passwright.verify(first, second).verdict == "different"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (
            "int64[8] i",
            "c = Less(i, zero)  w = Add(i, ten)  j = Where(c, w, i)  y = Gather(table, j)",
        ),
        ("float[8] i", "j = Cast<to = 7>(i)  y = Gather(table, j)"),
        ("int64[8] i", "j = Sub(i, w100)  y = Gather(table, j)"),
        ("int64[8] i, float[8] u", 'y = ScatterElements<reduction = "add">(table, i, u)'),
        ("int64[8,1] i, float[8] u", "y = ScatterND(table, i, u)"),
        ("float[n,3] x, int64[8,2] i", "y = GatherND(x, i)"),
        ("float[8,5] x, int64[8] i", 'y = NegativeLogLikelihoodLoss<reduction = "none">(x, i)'),
    ],
)
def test_indices_fit_their_tables(inputs, body):
    source = proto(f"g ({inputs}) => (float[?] y) {CONSTANTS} {{ {body} }}")
    found = passwright.verify(source, source)
    assert (found.verdict, list(found.not_exercised)) == ("equal", [])


def test_no_generated_input_makes_a_huge_output(monkeypatch):
    sizes, run = [], passwright.Session.run

    def measured(self, feed):
        outputs = run(self, feed)
        sizes.append(outputs["y"].nbytes)
        return outputs

    monkeypatch.setattr(passwright.Session, "run", measured)
    source = proto("""g (float[b,n,1] x) => (float[b,?,?] y) <int64[3] wide = {1, 1, 50000},
        int64[1] from = {0}, int64[1] to = {4096}, int64[1] axis = {1}>
        { cut = Slice(x, from, to, axis)  y = Tile(cut, wide) }""")
    assert passwright.verify(source, source).verdict == "equal"
    assert max(sizes) <= 64 << 20


def test_what_is_left_of_terms_that_cancel_is_noise():
    head = "g (float[16,64] x) => (float[16,2] y)"
    weights = {
        "w": np.stack([normal(64), np.zeros(64, np.float32)], 1),
        "v": np.stack([np.zeros(64, np.float32), normal(64)], 1),
    }
    exact = proto(f"{head} {{ y = MatMul(x, w) }}", w=weights["w"])
    cancelling = proto(
        f"{head} {{ a = MatMul(x, w)  b = MatMul(x, v)  c = MatMul(x, u)  d = Div(c, three)  e = Sub(b, d)  y = Add(a, e) }}",
        u=3 * weights["v"],
        three=np.float32(3),
        **weights,
    )
    assert passwright.verify(cancelling, exact).verdict == "equal"


def test_a_sigmoid_is_known_only_to_the_last_bit_of_one():
    head = "g (float[64] x) => (float[64] y) <float far = {-17}, float k = {0.1}, float one = {1}>"
    shifted = "s = Mul(x, k)  t = Add(s, far)"
    fast = proto(f"{head} {{ {shifted}  y = Sigmoid(t) }}")
    precise = proto(
        f"{head} {{ {shifted}  n = Neg(t)  e = Exp(n)  d = Add(e, one)  y = Reciprocal(d) }}"
    )
    assert passwright.verify(fast, precise).verdict == "equal"
