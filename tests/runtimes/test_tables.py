"""Each entry of a target's tables stands for a fault that the real runtime shows."""

import functools
import importlib
import re

import onnx_ir as ir
import pytest

import passwright
from legalizing import RUNTIME_DECOMPOSITIONS
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._rewrite.body_inference import open_workspace
from passwright._run.legality import Legality
from passwright._runtime.process import process_for
from passwright._targets.support import support_of
from passwright.testing import probe, probe_cases
from tools import runtime_reference

pytestmark = pytest.mark.slow

CASES = probe_cases()
REVERSE = [f'{op} with direction = "reverse"' for op in ("LSTM", "GRU", "RNN")]
ANTIALIAS = 'Resize to sizes with mode = "linear", antialias = 1'
ARITHMETIC = "Add | Sub | Mul | Div | Mod"  # for which one case stands
OVERFLOWS = ["Softplus of large numbers", "LogSoftmax of large numbers"]
SLICES = [
    f"Slice that {does}, of the width {width}"
    for does in ("reverses", "starts too early")
    for width in "6W"
]

# The probe's cases that a runtime gets wrong, and that its target replaces.
REPLACED = {
    "openvino": [
        *("GatherElements from a part", "QLinearConv", "QLinearMatMul", "If of a matrix"),
        *(ANTIALIAS, "Resize with exclude_outside", "Resize of the batch", "Pad that wraps"),
    ],
    "opencv": [
        "MeanVarianceNormalization<axes = [2, 3]>(x)",
        'GRU with direction = "forward"',
        'Resize to sizes with nearest_mode = "round_prefer_floor"',
        *("1-D Resize", "3-D Resize", "Resize with axes"),
        *("GatherND with negative indices", "GatherElements from a part"),
        *("Gelu spelled out", *OVERFLOWS, "ReverseSequence", "STFT", "Resize of the channels"),
        *("Loop", "Loop that stacks", "GatherND with computed indices"),
        "InstanceNormalization after a 1-D Conv",
    ],
    "tract": [
        *("Mean of a row first", "OneHot", "Loop", "Pad that crops", *REVERSE),
        'ConvTranspose with auto_pad = "SAME_UPPER", strides = [2, 2]',
        "DynamicQuantizeLinear and back",
        *("CumSum of a mask", "square of integers", "Pow(x, k) of integers", "Pad that wraps"),
        *(*OVERFLOWS, "ReduceLogSumExp of large numbers", "ReverseSequence"),
        *("GatherND with computed indices", "ScatterND with a negative index", "Gemm of float16"),
        *("GatherND with negative indices", "Pad of a mask"),
        "linear Resize by fractions with align_corners and floor",
    ],
    "mnn": [
        *("IsNaN", "IsInf", "Mish", "Swish(x)", "Shrink", "Mean of equal shapes"),
        *("Attention(x, k, v, mask)", "RotaryEmbedding(x, cos, sin)", "RMSNormalization(x, s)"),
        "GroupNormalization<num_groups = 2>(x, s, bb)",
        *("QuantizeLinear to int8 and back", "Gather of uint8 weights", "Cast from int8"),
        *("DynamicQuantizeLinear", "ConvInteger", "MatMulInteger of int8 with one for each column"),
        *("QLinearConv", "QLinearMatMul"),
        *("Sum of three with a bias", "Min of three", "Max of three", "Less of equal shapes"),
        *(f"{op} of floats both ways" for op in ("Greater", "LessOrEqual", "GreaterOrEqual")),
        *("Where that broadcasts its last choice", "PRelu along the last axis"),
        *(f'{op} with auto_pad = "SAME_LOWER"' for op in ("Conv", "ConvTranspose")),
        *("1-D Conv", "3-D Conv", "3-D MaxPool", "3-D GlobalAveragePool"),
        'MaxPool with strides and auto_pad = "SAME_LOWER"',
        "AveragePool with strides and pads = [0, 0, 1, 1], count_include_pad = 1",
        *("MatMul of [2,1,3,4] and [1,2,4,5]", "Gemm with transA = 1"),
        *('LSTM with direction = "forward"', 'RNN with direction = "reverse"'),
        'GRU with direction = "forward"',
        'Resize to sizes with nearest_mode = "round_prefer_floor"',
        "nearest Resize to sizes with half_pixel and floor",
        "nearest Resize by fractions with asymmetric and ceil",
        *("cubic Resize with half_pixel", "3-D Resize", "Resize with axes"),
        *("LogSoftmax by default", "OneHot", "Pad with axes"),
        *("ReduceL1", "ReduceL2 of the last axis", "ReduceSumSquare"),
        *("ReduceLogSum", "ReduceLogSumExp"),
        *("Split into unequal parts", "Split with an empty part"),
        *("GatherElements", "ScatterElements with none", "GatherND with negative indices"),
        *("ScatterND", "ScatterND with add", "GatherND with computed indices"),
        *(
            "Hardmax along 1",
            "Round of halves",
            "Softplus of large numbers",
            "Cast to bool and back",
        ),
        *("ArgMax of the last index", "ArgMin of the last index", "Scan", "DFT"),
        *("ConstantOfShape of int16", "Expand of int16"),
        *("Pad that crops an image", "Pad that wraps", *SLICES),
        *(ANTIALIAS, "Resize with exclude_outside", "Resize of the batch", "1-D Resize"),
        'GridSample with mode = "bicubic"',
        'GridSample with padding_mode = "reflection", align_corners = 1',
    ],
}
# Those that no decomposition fits, so that the run fails.
REFUSED = {
    "openvino": ["Mul by a large integer"],
    "opencv": [],
    "tract": [f"{op} to sizes from the data" for op in ("Reshape", "Expand", "ConstantOfShape")],
    "mnn": [
        *("BitwiseAnd(x, n) of integers", "Mod of floats", "Mul by a large integer"),
        "MaxPool with strides and dilations = [2, 2]",
    ],
}
RUNTIMES = list(REPLACED)


def faults(runtime, names, **choices):
    options = {"INFERENCE_PRECISION_HINT": "f32"} if runtime == "openvino" else {}
    return probe(runtime, {name: CASES[name] for name in names}, runtime_options=options, **choices)


def model_of(name):
    header = "" if CASES[name].startswith("<") else '<ir_version: 8, opset_import: ["" : 18]>'
    return ir.from_onnx_text(header + CASES[name])


@functools.cache
def report_of(name, runtime):
    return passwright.build_pipeline(target=runtime).run(model_of(name))


def objections(name, target):
    workspace = open_workspace(model := model_of(name))
    legality = Legality([support_of(target)], workspace.editor, ())
    with workspace.activated():
        return {(node.op_type, why) for node in model.graph if (why := legality.objection(node))}


def stated_reasons(module):
    """A regular expression for the reason in each call of `need`."""
    return [
        re.escape(why).replace("BLANK", r"\w+")
        for why in runtime_reference.reasons(module, "BLANK")
    ]


def test_the_page_of_faults_is_fresh():
    assert runtime_reference.PAGE.read_text(encoding="utf-8") == runtime_reference.render()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_entry_has_a_case(runtime):
    pack = importlib.import_module(f"passwright_{runtime}")
    names = REPLACED[runtime] + REFUSED[runtime]
    found = {each for name in names for each in objections(name, pack.TARGET)}
    keys = [*getattr(pack.faults, "AVOIDS", ()), *pack.faults.CONDITIONS]
    listed = {op for key in keys if key != ARITHMETIC for op in key.split(" | ")}
    assert listed - {op for op, _ in found} == set()
    unseen = [
        r for r in stated_reasons(pack.faults) if not any(re.fullmatch(r, why) for _, why in found)
    ]
    assert unseen == []


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_runtime_still_has_each_fault(runtime):
    names = REPLACED[runtime] + REFUSED[runtime]
    gone = {*names} - {fault.name for fault in faults(runtime, names)}
    if runtime == "mnn":  # it misuses memory for these, which may happen to give a right result
        gone -= {"1-D Resize", 'LSTM with direction = "forward"', *SLICES}
    assert not gone, "this release gets these right, so their entries can go"


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_target_replaces_them(runtime):
    # A faulty model may have damaged the memory of the runtime's process.
    process_for(catalog_of(default_registry()).runtime(runtime)).stop()
    assert faults(runtime, REPLACED[runtime], target=runtime) == []
    assert [name for name in REPLACED[runtime] if report_of(name, runtime).warnings] == []


@pytest.mark.parametrize(("runtime", "name"), [(r, n) for r in RUNTIMES for n in REFUSED[r]])
def test_the_target_refuses_what_it_cannot_replace(runtime, name):
    with pytest.raises(passwright.UsageError, match=f"cannot convert for {runtime}.*strict=false"):
        report_of(name, runtime)
    lenient = passwright.build_pipeline(target=runtime, settings={"check_legality.strict": False})
    [warning] = lenient.run(model_of(name)).warnings
    assert "illegal nodes remain" in warning


def test_every_decomposition_for_the_runtimes_is_used():
    reports = [report_of(name, runtime) for runtime in RUNTIMES for name in REPLACED[runtime]]
    used = {r["name"] for each in reports for p in each.passes for r in p["rules"] if r["changes"]}
    assert {rule.name for rule in RUNTIME_DECOMPOSITIONS} - used == set()
