import itertools
import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright.testing import check_pass
from passwright_standard.opset import schemas, table
from support import assert_same, normal, operators, proto, session
from tools import kernel_table
from whole_range import check_planted

IMAGE = "(float[N,4,5,6] x) => (float[?,?,?,?] y)"
ROWS = "(float[N,4] x) => (float[?,?] y)"
FOUR = "float[4] s = {1, 2, 3, 4}, float[4] b = {4, 3, 2, 1}"

# The model's opset, the opsets to reach, and the model.
CASES = [
    (7, [9, 10, 11, 18], IMAGE + '{ y = Upsample<scales=[1.0,1.0,2.5,3.0]>(x) }'),
    (9, [10, 13], IMAGE + '<float[4] s = {1,1,2,1.5}> { y = Upsample<mode="linear">(x, s) }'),
    (10, [11, 19], IMAGE + "<float[4] s = {1,1,0.7,1.7}> { y = Resize(x, s) }"),
    (10, [13], IMAGE + "<float[4] s = {1,1,0.7,0.4}> { y = Resize(x, s) }"),
    (10, [13], IMAGE + '<float[4] s = {1,1,0.7,1.7}> { y = Resize<mode="linear">(x, s) }'),
    (11, [13], IMAGE + "<float[0] e = {}, int64[4] n = {1,4,7,3}> { y = Resize(x, e, e, n) }"),
    (18, [11, 13], IMAGE + '<int64[2] n = {7,3}> { y = Resize<axes=[3,2]>(x, "", "", n) }'),
    (9, [11, 21], ROWS + "{ p = Pad<pads=[0,1,0,2], value=2.0>(x)  y = Clip<max=0.5>(p) }"),
    (9, [10, 13], ROWS + "{ s = Slice<starts=[1], ends=[4], axes=[1]>(x)  y, i = TopK<k=2>(s) }"),
    (9, [12], ROWS + "{ y, mask = Dropout<ratio=0.2>(x) }"),
    (9, [11], ROWS + "<int64[1,1] i = {2}, float[1,1] u = {7}> { y = Scatter<axis=1>(x, i, u) }"),
    (7, [9, 15], IMAGE + f"<{FOUR}> {{ y = BatchNormalization<spatial=1>(x, s, b, b, s) }}"),
    (11, [13, 18], IMAGE + "{ h = Hardmax<axis=2>(x)  l = LogSoftmax(x)  y = Add(h, l) }"),
    (11, [13, 18], ROWS + "{ y, z = Split<axis=1>(x) }"),
    (18, [13], "(float[N] x) => (float[?] y) <float[4] s = {1,2,3,4}>"
               "{ c = Concat<axis=0>(x, s)  z, y = Split<num_outputs=2>(c) }"),
    (13, [16], "(float[1,1,5,5] x) => (float[1,1,2,2] y)"
               "<float[1,4] r = {1,1,3,4}, int64[1] i = {0}>"
               "{ y = RoiAlign<output_height=2, output_width=2>(x, r, i) }"),
    (16, [20], "(float[1,1,5,5] x, float[1,2,2,2] at) => (float[1,1,2,2] y)"
               '{ y = GridSample<mode="bicubic">(x, at) }'),
    (17, [20], "(float[2,4,3,1] x) => (float[2,4,3,2] y) { y = DFT(x) }"),
    (20, [17], "(float[2,4,3,1] x) => (float[2,4,3,2] y) { y = DFT(x) }"),
    (17, [11, 13], ROWS + f"<{FOUR}> {{ l, m, r = LayerNormalization(x, s, b) y = Sum(l, m, r) }}"),
    (23, [11, 21], ROWS + f"<{FOUR}> {{ y = RMSNormalization<axis=1>(x, s) }}"),
    (21, [11, 18], IMAGE + f"<{FOUR}> {{ y = GroupNormalization<num_groups=2>(x, s, b) }}"),
    (20, [11, 19], ROWS + '{ g = Gelu(x)  y = Gelu<approximate="tanh">(g) }'),
    (24, [11], ROWS + "{ s = Swish<alpha=2.0>(x)  m = Mish(s)  y = Celu<alpha=0.5>(m) }"),
    (14, [11], ROWS + "<int64 k = {-1}> { u = Trilu(x, k)  y = Trilu<upper=0>(u) }"),
    (15, [11], ROWS + "{ n = Shape<start=-1>(x)  f = CastLike(n, x)  y = Add(x, f) }"),
    (18, [11], ROWS + "<int64[0] none = {}> { y = ReduceSum<noop_with_empty_axes=1>(x, none) }"),
    (20, [13], "(bool[N,4] x) => (bool[1,1] y) { y = ReduceMin(x) }"),
    (14, [11], "(int32[N] a, int32[N] b) => (bool[N] y) <int32 top = {3}>"
               '{ r = Relu(a)  c = Clip(r, "", top)  m = Min(a, b, c)  y = LessOrEqual(m, b) }'),
    (13, [11], ROWS + "{ two = Constant<value_int=2>()  y = Pow(x, two) }"),
    (13, [7], ROWS + "<float[4,1] w = {1,2,3,4}> { m = Gemm(x, w)  y = Concat<axis=-1>(x, m) }"),
    (22, [13], "(float[1,1,2,2] x) => (float[1,1,1,1] y)"
               "{ y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x) }"),
    (23, [11, 21], "(float[N,2,S,4] q, float[N,1,S,4] k) => (float[N,2,S,4] y)"
                   "{ y = Attention<is_causal=1>(q, k, k) }"),
    (23, [13], "(float[2,2,3,4] x, float[2,3,2] c, float[2,3,2] s) => (float[2,2,3,4] y)"
               "{ y = RotaryEmbedding(x, c, s) }"),
    (11, [18], "(float[N,4] x, bool c) => (float[?,?] y) { y = If(c) <"
               "then_branch = t () => (float[?,?] a) { a = ReduceMax<axes=[1]>(x) },"
               "else_branch = e () => (float[?,?] b) { b = ReduceSum<axes=[0]>(x) }> }"),
    (18, [11], ROWS + "{ y = Celu<alpha=-2.0>(x) }"),
    (13, [9, 10], "(float[4,N] x, int64[2,3] i) => (float[4,2,3] y) { y = Gather<axis=-1>(x, i) }"),
    (17, [9], "(float[2,4] x) => (float[2,4] y) <int64 a = {1}> { t = Trilu(x)  r = Round(t)  y = CumSum(r, a) }"),
    (13, [11], "(double[N] x) => (double[N] y) <double a = {1}> { y = Clip(x, a, a) }"),
    (10, [9], ROWS + "{ y = ThresholdedRelu<alpha=0.5>(x) }"),
    (9, [8, 13], IMAGE + "{ y = MeanVarianceNormalization<axes=[2,3]>(x) }"),
    (24, [25], ROWS + "{ y = Swish<alpha=2.0>(x) }"),
    (18, [17, 19], "(int64[N] x) => (int64[N] y) { y = Relu(x) }"),
    (18, [17, 22], "(double[N] x) => (double[N] y) { e = Elu(x)  y = HardSwish(e) }"),
    (23, [24], "(float[N,2,S,4] q, float[S,S] m) => (float[N,2,S,4] y) { y = Attention(q, q, q, m) }"),
]  # fmt: skip

REFUSALS = [
    (10, 13, IMAGE + "<float[4] s = {1,1,1.1,0.6}> { y = Resize(x, s) }", "barely enlarge"),
    (10, 13, "(float[5,7] x, float[2] s) => (float[?,?] y) { y = Resize(x, s) }", "must be constant"),
    (11, 19, IMAGE + "{ y = AveragePool<kernel_shape=[6,6], strides=[2,2]>(x) }", "does not fit"),
    (18, 13, "(int32[N] x) => (int32[N] y) { y = BitwiseNot(x) }", "BitwiseNot 'y'.*has no BitwiseNot"),
    (14, 13, "(int8[N] x) => (int8[N] y) { y = Add(x, x) }", "Add 'y'.*INT8"),
    (19, 18, ROWS + '<int64[4] p = {0,1,0,1}> { y = Pad<mode="wrap">(x, p) }', "Pad 'y'.*wrap"),
    (18, 13, "(float[N,4] x, int64[1] a) => (float[?,?] y) { y = ReduceMax(x, a) }", "constant"),
    (14, 13, "(float[0,4] x) => (float[4,0] y) <int64[2] s = {4,0}>"
             "{ y = Reshape<allowzero=1>(x, s) }", "Reshape 'y'.*empty"),
    (13, 11, "(int8[2,2] x, float[2] s) => (float[2,2] y)"
             "{ y = DequantizeLinear(x, s) }", "one scale"),
    (13, 9, "(int8[2] x, float s) => (float[2] y) { y = DequantizeLinear(x, s) }", "has no Deq"),
    (9, 8, ROWS + "{ y = Shrink(x) }", "Shrink 'y'.*has no Shrink"),
    (10, 8, ROWS + "{ y = ThresholdedRelu(x) }", "ThresholdedRelu 'y'.*has no Where"),
    (8, 13, "() => (float[1] y) { y = GivenTensorFill<values=[1.0], shape=[1]>() }", "GivenTensorFill 'y'"),
    (19, 11, "(float[2] x, bfloat16[1] t) => (bfloat16[2] y) { y = CastLike(x, t) }", "BFLOAT16"),
    (14, 13, "(float[0,4] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero=1>(x, s) }", "empty"),
    (23, 7, "(float[1,2,S,4] q) => (float[1,2,S,4] y) { y = Attention<is_causal=1>(q, q, q) }",
            "Attention 'y'.*decomposition.*has no Where"),
    (18, 13, "(float[N] x, int32[N] i) => (float[N] y, int32[N] j)"
             "{ m = Mish(x)  y = Identity(m)  j = BitwiseNot(i) }", "BitwiseNot 'j'"),
    (13, 6, ROWS + "{ y = Relu(x) }", "to opset 6: only opsets 7 to"),
    (6, 13, ROWS + "{ y = Relu(x) }", "from opset 6"),
    (13, 999, ROWS + "{ y = Relu(x) }", "to opset 999"),
]  # fmt: skip


def needs_opset(version):
    if version > onnx.defs.onnx_opset_version() or not loads_opset(version):
        pytest.skip(f"the installed onnx or onnxruntime lacks opset {version}")


def loads_opset(version):
    try:
        session(proto("g (float x) => (float y) { y = Identity(x) }", version))
    except Exception:
        return False
    return True


def converting(version):
    return passwright.default_registry().get("convert_opset", version=version)


def converted(model, version):
    return passwright.optimize(
        model,
        passes=["convert_opset"],
        settings={"convert_opset.version": version, "convert_opset.needs_kernels": version < 29},
    )


@pytest.mark.parametrize(
    ("source", "target", "text"), [(s, t, text) for s, targets, text in CASES for t in targets]
)
def test_meaning_survives(parse, source, target, text):
    needs_opset(max(source, target))
    result = check_pass(converting(target), parse(text, source))
    assert result.opset_imports[""] == target
    check_planted(parse(text, source), result)


@pytest.mark.parametrize(("source", "target", "text", "message"), REFUSALS)
def test_a_refusal_names_its_cause_and_leaves_the_model_whole(parse, source, target, text, message):
    model = ir.from_proto(parse(text, source))
    before, nodes = ir.to_proto(model), list(model.graph)
    with pytest.raises(passwright.UsageError, match=f"cannot convert .*{message}"):
        passwright.build_pipeline(opset=target).run(model)
    assert ir.to_proto(model) == before
    assert list(model.graph) == nodes


def test_every_change_of_form_has_a_conversion():
    """A version may add inputs, results, attributes or types; anything else needs a conversion."""
    versions = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
    versions.sort(key=lambda s: (s.name, s.since_version))
    steps = [
        (old, new)
        for old, new in itertools.pairwise(versions)
        if old.name == new.name and schemas.OLDEST < new.since_version <= schemas.REVIEWED
    ]

    def only_adds(old, new):
        return old.deprecated == new.deprecated and all(
            name in new.attributes and new.attributes[name].default_value == kept.default_value
            for name, kept in old.attributes.items()
        )

    changed = [new for old, new in steps if not only_adds(old, new)]
    unconverted = [
        f"{s.name}-{s.since_version}"
        for s in changed
        if not table.conversion_between(s.name, s.since_version - 1, s.since_version)
    ]
    assert len(changed) > 20
    assert unconverted == []


def test_every_schema_of_the_installed_onnx_has_been_reviewed():
    """A new version may give an attribute a new value. Read each, then raise `REVIEWED`."""
    newest = max(s.since_version for s in onnx.defs.get_all_schemas() if not s.domain)
    assert newest <= schemas.REVIEWED


def test_an_operator_version_that_nobody_reviewed_is_refused(parse, monkeypatch):
    monkeypatch.setattr(schemas, "REVIEWED", 21)
    with pytest.raises(passwright.UsageError, match="Sin 'y': version 22 of Sin"):
        converted(parse(ROWS + "{ y = Sin(x) }"), 22)


def test_withdrawn_group_normalization_has_a_scale_for_each_group(parse, run):
    text = "(float[1,4,2] x) => (float[1,4,2] y) <float[2] s = {1, 10}, float[2] b = {0, 5}>"
    model = parse(text + "{ y = GroupNormalization<num_groups=2>(x, s, b) }", 18)
    x = np.tile(np.float32([-1, 1]), (1, 4, 1))
    for version in (13, 23):
        [y] = run(converted(model, version), x=x)
        np.testing.assert_allclose(y[0], [[-1, 1], [-1, 1], [-5, 15], [-5, 15]], rtol=1e-4)


def test_an_operator_that_came_before_its_opset_stays(parse, run):
    model = parse(ROWS + f"<{FOUR}> {{ y = LayerNormalization(x, s) }}", 11)
    [y] = run(converted(model, 17), x=np.float32([[-1, 1, -1, 1]]))
    np.testing.assert_allclose(y, [[-1, 2, -3, 4]], rtol=1e-4)


def test_hamming_window_keeps_its_coefficients(parse, run):
    if onnx.defs.onnx_opset_version() < 29:
        pytest.skip("the installed onnx lacks opset 29")
    model = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }")
    raised = converted(model, 29)
    assert {a.name: a.f for a in raised.graph.node[0].attribute}["alpha"] == np.float32(25 / 46)
    np.testing.assert_array_equal(*(run(m, n=np.array(8)) for m in (model, converted(raised, 17))))


def test_a_function_stays_unless_it_needs_its_callers_attributes(parse):
    text = """(float[N,4] x) => (float[?,?] y) { t = my.Fixed(x)  y = my.Open<over=[0]>(t) }
        <domain: "my", opset_import: ["" : 11]> Fixed (a) => (b) { b = ReduceMax<axes=[1]>(a) }
        <domain: "my", opset_import: ["" : 11]>
        Open <over> (a) => (b) { b = ReduceMin<axes: ints = @over>(a) }"""
    result = check_pass(converting(18), parse(text, 11, imports=', "my" : 1'))
    assert [(f.name, f.opset_imports[""]) for f in result.functions.values()] == [("Fixed", 18)]


def test_listed_weights_do_not_become_overridable(parse):
    model = parse("(float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }", 7, 3)
    result = converted(model, 23)
    assert ([value.name for value in result.graph.input], result.ir_version) == (["x"], 11)


def test_lowering_gives_the_older_file_format_and_keeps_names_and_metadata(parse):
    model = parse(ROWS + "{ t = Gelu(x)  y = Neg(t) }", 20)
    model.graph.node[0].name = "act"
    model.graph.input[0].metadata_props.add(key="unit", value="m")
    result = converted(model, 13)
    assert result.ir_version == 7
    assert result.graph.input == model.graph.input
    assert [list(node.output) for node in result.graph.node if node.name == "act"] == [["t"]]


def test_computed_settings_are_folded_for_an_older_opset(parse):
    text = ROWS + "<float[1] f = {1}> { g = Abs(f)  a = Cast<to=7>(g)  y = ReduceMax(x, a) }"
    result = passwright.optimize(parse(text, 18), opset=13, verify=True)
    assert [node.op_type for node in result.graph.node] == ["ReduceMax"]


def report_of(model, tmp_path, **choices):
    onnx.save(model, tmp_path / "in.onnx")
    return passwright.optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", **choices)


def test_dropping_allowzero_states_its_assumption(parse, tmp_path):
    model = parse("(float[N,4] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero=1>(x, s) }")
    assert "no dimension is empty" in report_of(model, tmp_path, opset=13).assumptions


@pytest.mark.parametrize(
    ("node", "version", "message"),
    [
        ("RandomNormalLike(x)", 22, "RandomNormalLike 'y'.*no kernel.*but at opset 21"),
        ("Bernoulli(x)", 23, "Bernoulli 'y'.*no kernel.*but at opset 21"),
        ("Relu(x)", 29, "loads no opset above 28"),
    ],
)
def test_what_onnxruntime_would_not_load_is_refused(parse, tmp_path, node, version, message):
    if version > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx lacks opset {version}")
    model = parse(ROWS + f"{{ y = {node} }}")
    with pytest.raises(passwright.UsageError, match=f"{message}.*needs_kernels=false"):
        report_of(model, tmp_path, opset=version)
    assert not (tmp_path / "out.onnx").exists()
    unchecked = {"convert_opset.needs_kernels": False}
    assert len(report_of(model, tmp_path, opset=version, settings=unchecked).warnings) == 1
    assert report_of(model, tmp_path, opset=version, runtime="openvino").warnings == []


def test_a_model_that_onnxruntime_never_ran_is_converted(parse, tmp_path):
    model = parse("(int16[N] x) => (int16[N] y) { y = Max(x, x, x) }")
    assert "no kernel" in report_of(model, tmp_path, opset=12, passes=[]).warnings[0]


def test_no_decomposition_leaves_onnxruntime_without_a_kernel(parse):
    model = parse("(int16[N] x) => (int16[N] y) { y = Abs(x) }")
    with pytest.raises(passwright.UsageError, match="cannot avoid Abs"):
        passwright.optimize(model, avoid="Abs")
    result = passwright.optimize(model, avoid="Abs", settings={"legalize.needs_kernels": False})
    assert operators(result) == ["Neg", "Max"]


@pytest.mark.parametrize(
    ("source", "target", "avoid", "text"),
    [
        (19, 13, "Pad", ROWS + '<int64[4] p = {0,1,0,1}> { y = Pad<mode="wrap">(x, p) }'),
        (11, 10, "Resize", IMAGE + '<float[0] e = {}, float[4] s = {1,1,2,2}> { y = Resize<mode="linear">(x, e, s) }'),
        (10, 9, "Resize,Upsample", IMAGE + "<float[4] s = {1,1,1.7,0.6}> { y = Resize(x, s) }"),
        (9, 9, "Upsample", IMAGE + '<float[4] s = {1,1,2,1.5}> { y = Upsample<mode="linear">(x, s) }'),
        (16, 9, "Where", "(bool[2,3] c, float[2,3] x) => (float[2,3] y) { n = Log(x)  y = Where(c, n, x) }"),
        (16, 9, "GridSample", "(float[1,2,4,5] x, float[1,3,3,2] g) => (float[1,2,3,3] y) { y = GridSample(x, g) }"),
        (17, 9, "STFT", "(float[1,9,1] x) => (float[1,3,3,1] y) <int64 s = {2}, int64 n = {4}>"
                        '{ t = STFT(x, s, "", n)  y = ReduceL2<axes=[3]>(t) }'),
        (13, 9, "ReverseSequence", "(float[3,2] x) => (float[3,2] y) <int64[2] n = {3,2}> { y = ReverseSequence(x, n) }"),
        (13, 10, "QuantizeLinear", "(float[4] x) => (uint8[4] y) <float s = {0.02}> { y = QuantizeLinear(x, s) }"),
    ],
)  # fmt: skip
def test_avoiding_an_operator_helps_to_lower_the_opset(parse, source, target, avoid, text):
    model = parse(text, source)
    result = passwright.optimize(model, opset=target, avoid=avoid, verify=True)
    assert result.opset_import[0].version == target
    assert not {*avoid.split(",")} & {*operators(result)}


def test_group_normalization_of_doubles_is_lowered_in_its_stash_type(parse):
    text = "(double[N,4,3] x) => (double[N,4,3] y) <double[4] s = {1,2,3,4}>"
    model = parse(text + "{ y = GroupNormalization<num_groups=2>(x, s, s) }", 21)
    assert check_pass(converting(18), model).opset_imports[""] == 18


def test_the_table_of_kernels_is_fresh():
    stored = kernel_table.PATH.read_text(encoding="utf-8")
    if (release := json.loads(stored)["onnxruntime"]) != kernel_table.RELEASE:
        pytest.skip(f"the table describes onnxruntime {release}")
    assert stored == kernel_table.text(), "run tests/tools/kernel_table.py"


def test_the_summary_names_the_oldest_onnxruntime(cli, parse, tmp_path):
    onnx.save(parse(ROWS + "{ y = Relu(x) }"), tmp_path / "in.onnx")
    _, *printed = cli("optimize", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--opset", 23)
    assert "opset 23 needs onnxruntime 1.23.1 or later" in "".join(printed)


@pytest.mark.parametrize(
    "node",
    [
        "ImageScaler<scale=0.5, bias=[0.0, 1.0, 2.0]>(x)",
        "Affine<alpha=2.0, beta=-1.5>(x)",
        "Scale<scale=3.0>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        "Crop<border=[1, 2, 0, 1]>(x)",
        "Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)",
        "DynamicSlice(x, one, three, three)",
    ],
)
def test_withdrawn_operators_become_standard_ones(parse, run, node):
    model = parse(
        f"""(float[2,3,5,6] x) => (float[?,?,?,?] y) <int64[1] one = {{1}}, int64[1] three = {{3}}>
        {{ t = {node}  y = Softmax(t) }}""",
        8,
    )
    x = normal(2, 3, 5, 6)
    assert_same(session(model).run(None, {"x": x}), run(converted(model, 13), x=x))
    assert operators(converted(model, 9)) == operators(model)


@pytest.mark.parametrize("kind", ["float", "bool"])
@pytest.mark.parametrize("width", ["4", "W"])
def test_a_short_mask_hides_the_last_keys_at_opset_23(parse, run, kind, width):
    text = f"""(float[1,2,3,4] q, float[1,2,T,4] k, {kind}[3,{width}] m) => (float[1,2,3,4] y)
        {{ y = Attention(q, k, k, m) }}"""
    q, k, mask = normal(1, 2, 3, 4), normal(1, 2, 6, 4, seed=1), normal(3, 4)
    mask = mask if kind == "float" else mask > -0.6
    result = converted(parse(text, 24), 23)
    assert_same(run(parse(text, 23), q=q, k=k[:, :, :4], m=mask), run(result, q=q, k=k, m=mask))


@pytest.mark.parametrize("version", [18, 24])
def test_converting_attention_states_its_assumption(parse, tmp_path, version):
    text = "(float[1,2,3,4] q, float[3,3] m) => (float[1,2,3,4] y) { y = Attention(q, q, q, m) }"
    assumptions = report_of(parse(text, 23), tmp_path, opset=version).assumptions
    assert any("masked entirely" in each for each in assumptions)


CALL = """(float[N] x) => (float[N] y) { y = my.Twice(x) }
    <domain: "my", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }"""


@pytest.mark.parametrize(
    ("text", "opset", "imports", "target", "expected"),
    [
        (ROWS + "{ y = Relu(x) }", 17, "", 17, 8),
        (ROWS + "{ y = Relu(x) }", 13, "", 17, 8),
        (ROWS + "{ y = Relu(x) }", 18, ', "ai.onnx.ml" : 5', 17, 8),
        (ROWS + "{ y = ai.onnx.ml.Binarizer(x) }", 18, ', "ai.onnx.ml" : 5', 17, 10),
        (CALL, 18, ', "my" : 1', 17, 8),
        (CALL, 18, ', "my" : 1', 11, 8),
        ("(float[N] x, int4[2] unused) => (float[N] y) { y = Relu(x) }", 21, "", 13, 10),
    ],
)
def test_the_ir_version_is_the_lowest_that_will_do(parse, text, opset, imports, target, expected):
    assert converted(parse(text, opset, 13, imports), target).ir_version == expected


@pytest.mark.parametrize(
    ("release", "attrs"), [("1.19.0", "<softcap=2.0>"), ("1.20.1", "<softcap=2.0>")]
)
def test_a_body_that_onnx_corrected_later_is_not_used(parse, monkeypatch, release, attrs):
    monkeypatch.setattr(onnx, "__version__", release)
    text = f"(float[1,2,3,4] q) => (float[1,2,3,4] y) {{ y = Attention{attrs}(q, q, q) }}"
    with pytest.raises(passwright.UsageError, match=r"Attention 'y'.*needs onnx 1\."):
        converted(parse(text, 23), 18)


def test_the_ir_version_falls_again_once_functions_are_inlined(parse):
    assert passwright.optimize(parse(CALL, 18, 13, ', "my" : 1'), opset=11).ir_version == 6
