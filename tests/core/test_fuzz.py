"""Each parser of ours either understands its input or says what is wrong with it."""

import io
import os

import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import passwright
from passwright._api import value_parsing
from passwright._io import wire
from passwright._rewrite import patterns
from support import normal, proto

pytestmark = pytest.mark.slow

seeded = settings(
    max_examples=int(os.environ.get("PASSWRIGHT_EXAMPLES", "300")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


MODEL = proto(
    """g (float[N,20] x, bool c) => (float[N,20] y) <int64[2] s = {0, 20}> {
        m = MatMul(x, w)  r = Reshape(m, s)  t = Transpose<perm = [0, 1]>(r)
        y = If(c) <then_branch = a () => (float[N,20] p) { p = Relu(t) },
                   else_branch = b () => (float[N,20] q) { q = Softmax<axis = 1>(t) }>
    }""",
    w=normal(20, 20),
).SerializeToString()
# Most of the file is weights, where any byte is as good as another.
PLACES = [*range(MODEL.index(normal(20, 20).tobytes()) + 2), *range(len(MODEL) - 110, len(MODEL))]


@seeded
@given(st.dictionaries(st.sampled_from(PLACES), st.integers(0, 255), max_size=3), st.integers(0, 9))
def test_damaged_files(tmp_path, damage, cut):
    data = bytes(damage.get(index, byte) for index, byte in enumerate(MODEL))
    (tmp_path / "a.onnx").write_bytes(data if cut else data[: sum(damage)])
    try:
        passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
    except passwright.UsageError:
        assert damage or not cut
    else:
        assert onnx.load(tmp_path / "b.onnx").HasField("graph")


@seeded
@given(st.lists(st.integers(0, 3000), max_size=5))
def test_the_scan_skips_exactly_the_large_payloads(lengths):
    model = proto("g () => () {}")
    for index, length in enumerate(lengths):
        model.graph.initializer.add(
            name=f"w{index}", data_type=2, dims=[length], raw_data=os.urandom(length)
        )
    data = model.SerializeToString()
    skeleton = onnx.ModelProto.FromString(wire.without_weights(io.BytesIO(data), len(data)))
    for whole, slim in zip(model.graph.initializer, skeleton.graph.initializer, strict=True):
        place = {entry.key: entry.value for entry in slim.external_data}
        assert bool(place) == (len(whole.raw_data) >= 1024)
        found = data[int(place["offset"]) :][: int(place["length"])] if place else slim.raw_data
        assert found == whole.raw_data


@st.composite
def typed_badly(draw, valid, *tokens):
    """A valid text, and the same after a few slips."""
    text = damaged = draw(valid)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(damaged)))
        slip = draw(st.sampled_from(tokens) | st.text(max_size=2))
        damaged = damaged[:start] + slip + damaged[start + draw(st.integers(0, 3)) :]
    return text, damaged


def unless_refused(parse, text):
    try:
        return parse(text)
    except passwright.UsageError:
        return None


def call(inputs):
    operators = st.sampled_from(["Add", "Relu", "a.B", "_", "(Min | Max)"])
    return st.builds("{}({})".format, operators, st.lists(inputs, max_size=3).map(", ".join))


OPERANDS = st.recursive(
    st.sampled_from(["x", "y", "_", "1", "[0, 1]", "None"]),
    lambda inner: call(inner) | st.builds("{} | {}".format, call(inner), inner),
    max_leaves=8,
)


@seeded
@given(typed_badly(call(OPERANDS), "Add(", ")", ",", "|", "*", "**", "=", ":=", "\n", "x = "))
def test_patterns(texts):
    text, damaged = texts
    for results in patterns.parse(text), unless_refused(patterns.parse, damaged) or []:
        assert all(map(patterns.calls_at, results))


SETTINGS = st.one_of(
    st.integers(0, 10**12).map("fold_constants.input_size_limit={}".format),
    st.sampled_from(["True", "false", " 1"]).map("inline_functions.may_grow={}".format),
    st.just("fold-constants.output-size-limit = none"),
)


@seeded
@given(typed_badly(SETTINGS, "1", "-", ".5", "e9", ",", "[", "]", "{", "}", '"', "=", "none"))
def test_settings(texts):
    def build(text):
        return passwright.build_pipeline(
            settings=dict([value_parsing.parse_setting(text)])
        ).to_toml()

    for toml in filter(None, [build(texts[0]), unless_refused(build, texts[1])]):
        assert passwright.Pipeline.from_toml(toml).to_toml() == toml


@seeded
@given(st.data(), st.lists(st.integers(0, 10**6), min_size=1, max_size=5))
def test_shapes_and_sizes(data, sizes):
    slips = ":", "x", ",", "=", " ", "-", "[", "]", "\u00b2"
    shape = st.sampled_from([",", ", ", "x"]).map(lambda sign: f"a:0:{sign.join(map(str, sizes))}")
    text, damaged = data.draw(typed_badly(shape, *slips))
    assert value_parsing.parse_shapes(text) == [("a:0", sizes)]
    for name, found in unless_refused(value_parsing.parse_shapes, damaged) or ():
        again = value_parsing.parse_shapes(f"{name}{found}")
        assert again == [(name, found)] or not name.isidentifier()


ENTRIES = st.lists(
    st.sampled_from(['"fuse_gelu"', '{ pass = "fold_constants", input_size_limit = 8 }']),
    min_size=1,
    max_size=3,
)
FILES = ENTRIES.map(lambda each: f"format = 1\nsteps = 2\n[stages]\nfuse = [{', '.join(each)}]\n")


@seeded
@given(
    typed_badly(FILES, "[stages]\n", "[packs]\n", "=", "[", "]", "{", "}", '"', "pass", ",", "\n")
)
def test_pipeline_files(texts):
    text, damaged = texts
    assert len(list(passwright.Pipeline.from_toml(text))) == text.count('"f')
    if (found := unless_refused(passwright.Pipeline.from_toml, damaged)) is not None:
        again = passwright.Pipeline.from_toml(found.to_toml())
        assert [each.name for each in again] == [each.name for each in found]
