"""No error hides behind larger values, and a selection does not magnify one."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import passwright
from passwright import Deviation, ErrorMeasure
from support import normal, proto, session

X = normal(6, 8)


def measured(body, *, output="float[A,B] y", second=None, x=X, factor=1.1, **options):
    """The parts' deviations, where `s` is `x` in the first model and has an error in the second."""
    first, other = (
        proto(f"g (float[N,8] x) => ({output}) {{ s = Mul(x, f)  {text} }}", f=np.float32(f), **options)
        for text, f in [(body, np.ones_like(factor)), (second or body, factor)]
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:  # only files can hold a map's type
        path = Path(folder, "model.onnx")
        return _compared(first, other, x, path)


def _compared(first, other, x, path):
    def read(source):
        onnx.save(source, path)
        return passwright.load(path)

    measure = ErrorMeasure(read(first))
    candidate = measure.candidate(read(other))

    def outputs(source, feed):
        passwright.save(source, path.with_name("run.onnx"))
        loaded = session(path.with_name("run.onnx"))
        return dict(zip([each.name for each in loaded.get_outputs()], loaded.run(None, feed)))

    expected = outputs(measure.reference, {"x": x})
    return candidate.compare(expected, outputs(candidate.model, candidate.feed({"x": x}, expected)))


def worst(*arguments, **options):
    return max(each.error for each in measured(*arguments, **options).values())


@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(c)",
        "t = Transpose(c)  y = Flatten(t)",
        "y, z = Split<axis=0, num_outputs=2>(c)",
        "h = Cast<to=11>(c)  y = Cast<to=1>(h)",
        "y = Mul(c, big)",
        "y = Concat<axis=0>(c, c)",
    ],
)
def test_each_operand_of_a_concat_counts_alone(tail):
    body = f"b = Mul(x, big)  c = Concat<axis=1>(b, s)  {tail}"
    assert worst(body, big=np.float32(600)) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("size", [-1e3, -1e4, -1e9, np.finfo(np.float32).min, -np.inf, 1e9])
def test_masks_do_not_count(size):
    mask = np.float32([size] * 2 + [0] * 6)
    assert worst("y = Add(s, mask)", mask=mask) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("body", ["y = Where(hide, fill, s)", "y = Pad(s, pads, fill)"])
def test_constant_fillers_do_not_count(body):
    weights = {"hide": np.arange(8) < 4, "fill": np.float32(9), "pads": np.array([0, 0, 0, 9])}
    assert worst(body, **weights) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize(("other", "is_lost"), [(-65504, False), (-np.inf, False), (0, True)])
def test_a_mask_may_change_its_size_but_must_stay(other, is_lost):
    masks = {name: np.float32([size] + [0] * 7) for name, size in [("a", -1e9), ("b", other)]}
    assert (worst("y = Add(s, a)", second="y = Add(s, b)", factor=1, **masks) > 0.9) == is_lost


def test_a_new_nan_is_an_infinite_error():
    assert worst("y = Abs(s)", second="y = Sqrt(s)") == np.inf


def test_maps_and_sequences_count_by_their_contents():
    zipped = "y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2,3,4,5,6,7]>(s)"
    options = {"output": "seq(map(int64, float)) y", "imports": ', "ai.onnx.ml": 2'}
    assert worst(zipped, **options) == pytest.approx(0.1, rel=1e-3)
    listed = "b = Mul(x, big)  y = SequenceConstruct(b, s)"
    assert worst(listed, output="seq(float) y", big=np.float32(600)) == pytest.approx(0.1, rel=1e-3)


NMS = """b = Unsqueeze(boxes, zero)  v = Reshape(s, flat)  kept = NonMaxSuppression(b, v, most, overlap, bar)
    i = Gather<axis=1>(kept, two)  found = Gather(boxes, i)"""
NMS_WEIGHTS = {
    "boxes": np.float32(np.arange(48)[:, None] * 9 + [0, 0, 5, 5]), "zero": np.array([0]), "two": np.array(2),
    "flat": np.array([1, 1, -1]), "most": np.array([99]), "overlap": np.float32([0.5]), "bar": np.float32([0.9]),
}  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        f"{NMS}  y = Identity(found)",
        f"""c = Cast<to=9>(two)  y = If(c) <then_branch = t () => (float[A,B] found) {{ {NMS} }},
            else_branch = e () => (float[A,B] none) {{ none = Identity(boxes) }}>""",
        "g = Greater(s, bar)  n = NonZero(g)  y = Cast<to=1>(n)",
    ],
)
def test_another_count_of_detections_is_judged_by_the_scores(body):
    assert (X > 0.9).sum() < (1.2 * X > 0.9).sum()
    renamed = body.replace("kept", "other")
    assert worst(body, second=renamed, factor=1.2, **NMS_WEIGHTS) == pytest.approx(0.2, rel=1e-3)


def test_a_changed_selection_is_not_excused():
    body = f"{NMS}  y = Identity(found)"
    assert worst(body, second=body.replace("bar", "overlap"), factor=1, **NMS_WEIGHTS) == np.inf


def test_a_selection_is_paired_though_one_model_computes_its_settings():
    body = f"{NMS}  y = Identity(found)"
    computing = "limit = Abs(bar)  " + body.replace("bar", "limit")
    assert worst(computing, second=body, factor=1.2, **NMS_WEIGHTS) == pytest.approx(0.2, rel=1e-3)


def test_what_is_gathered_behind_a_selection_still_counts():
    body = "v, i = TopK(x, k)  y = GatherElements<axis=1>(s, i)"
    assert worst(body, k=np.array([3])) == pytest.approx(0.1, rel=1e-3)


def test_scores_before_argmax_count_without_their_offset():
    factor = np.float32([1.01] + [1] * 7)
    body = "p = Softmax(s)  y = ArgMax<axis=1>(p)"
    parts = measured(body, second="y = ArgMax<axis=1>(s)", output="int64[A,1] y", x=X + 300, factor=factor)  # fmt: skip
    scores = sum(parts.values(), Deviation())
    assert max(each.error for each in parts.values()) > 0.5
    assert scores.predictions == 6
    assert scores.agreed == (((X + 300) * factor).argmax(1) == X.argmax(1)).sum() < 6


def test_a_router_is_part_of_the_computation():
    body = "i = ArgMax<axis=1, keepdims=0>(s)  e = Gather(w, i)  y = MatMul(e, w)"
    parts = measured(body, factor=np.float32([-1] * 8), w=normal(8, 8))
    assert list(parts) == [("y", "")] and parts["y", ""].error > 0.3
