"""Each parser of ours either understands its input or says what is wrong with it."""

import contextlib
import io
import os

import onnx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import passwright
from passwright._api import typed
from passwright._model import wire
from passwright._rewriting import patterns
from support import normal, proto

seeded = settings(
    max_examples=int(os.environ.get("PASSWRIGHT_EXAMPLES", "300")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def soup(*tokens):
    return st.lists(st.sampled_from(tokens) | st.text(max_size=2), max_size=14).map("".join)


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
    with contextlib.suppress(passwright.UsageError):
        passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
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


@seeded
@given(
    soup(
        "Add(",
        "Relu(",
        "a.B(",
        "x",
        "y",
        ")",
        ",",
        "|",
        "*",
        "**",
        "_",
        "=",
        ":=",
        "\n",
        "1",
        "[",
        "]",
    )
)
def test_patterns(text):
    with contextlib.suppress(passwright.UsageError):
        assert all(map(patterns.calls_at, patterns.parse(text)))


@seeded
@given(soup("1", "-", ".5", "e9", ",", "[", "]", "{", "}", '"', "=", "True", "none", " ", "a"))
def test_settings(value):
    for key in ("fold_constants.input_size_limit", "inline_functions.may_grow", value):
        with contextlib.suppress(passwright.UsageError):
            pipeline = passwright.build_pipeline(
                settings=dict([typed.parse_setting(f"{key}={value}")])
            )
            assert passwright.Pipeline.from_toml(pipeline.to_toml()).to_toml() == pipeline.to_toml()


@seeded
@given(soup("x", ":", "1", "224", ",", "=", " ", "-", "[", "]", "\u00b2"))
def test_shapes_and_sizes(text):
    with contextlib.suppress(passwright.UsageError):
        name, sizes = typed.parse_shape(text)
        assert typed.parse_shape(f"{name}:{','.join(map(str, sizes))}") == (name, sizes)
    with contextlib.suppress(passwright.UsageError):
        assert all(name and size >= 0 for name, size in typed.parse_sizes(text))


@seeded
@given(
    soup(
        "[stages]\n",
        "fuse",
        "=",
        "[",
        "]",
        "{",
        "}",
        '"fuse_gelu"',
        "pass",
        ",",
        "\n",
        "format",
        "1",
    )
)
def test_pipeline_files(text):
    with contextlib.suppress(passwright.UsageError):
        assert {each.name for each in passwright.Pipeline.from_toml(text)} <= {"fuse_gelu"}
