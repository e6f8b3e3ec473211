"""The packs as their users meet them, with the real runtimes."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import passwright
from passwright.testing import probe_cases
from passwright_openvino.runtime import OpenVino
from support import command, normal, operators, proto

pytestmark = pytest.mark.slow

RUNTIMES = ["openvino", "mnn", "opencv", "tract"]
GELU = "d = Div(t, root)  e = Erf(d)  a = Add(e, one)  m = Mul(t, a)  g = Mul(m, half)"
NUMBERS = {name: np.float32(n) for name, n in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}


def encoder_layer(activation=GELU):
    text = f"""g (float[N,5,16] x) => (float[N,5,16] y) {{
        h = MatMul(x, up)  t = Add(h, shift)  {activation}
         p = MatMul(g, down)  b = Add(p, bias)  s = Add(b, x)
        y = LayerNormalization(s, scale, bias) }}"""
    weights = {"up": normal(16, 32) / 4, "down": normal(32, 16, seed=1) / 4}
    vectors = {"shift": normal(32), "bias": normal(16, seed=2), "scale": normal(16, seed=3)}
    return proto(text, opset=17, ir_version=8, **weights, **vectors, **NUMBERS)


def optimize(folder, source, *flags, **options):
    onnx.save(source, folder / "in.onnx")
    return command("optimize", "in.onnx", "-o", "out.onnx", *flags, cwd=folder, **options)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_target_verifies_in_its_own_runtime(runtime, tmp_path):
    source = onnx.shape_inference.infer_shapes(encoder_layer())  # tract refuses the stored names
    done = optimize(tmp_path, source, "--target", runtime, "--verify")
    assert done.returncode == 0, done.stderr
    assert f"inputs in {runtime}" in done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_second_run_changes_nothing(runtime):
    once = passwright.optimize(encoder_layer(), target=runtime)
    assert passwright.optimize(once, target=runtime) == once


@pytest.mark.parametrize("choice", [{"opset": 13}, {"avoid": "Gelu"}], ids=str)
def test_opencv_gets_a_gelu_that_it_loads_without_the_operator(choice):
    source = proto(probe_cases()["Gelu spelled out"], ir_version=8)
    assert "Tanh" in operators(passwright.optimize(source, target="opencv", verify=True, **choice))


def test_mnn_gets_convolutions_around_a_gelu():
    found = operators(passwright.optimize(encoder_layer(), target="mnn", verify=True))
    assert [op for op in found if op in ("Conv", "MatMul", "Sigmoid")] == [
        "Conv",
        "Sigmoid",
        "Conv",
    ]


def test_mnn_gets_the_exact_gelu_before_a_comparison():
    text = f"g (float[8] t) => (bool[8] y) {{ {GELU}  y = Greater(g, half) }}"
    assert "Erf" in operators(passwright.optimize(proto(text, **NUMBERS), target="mnn"))


def test_mnn_gets_the_gelu_by_tanh_precisely():
    source = proto('g (float[N] x) => (float[N] y) { y = Gelu<approximate = "tanh">(x) }', opset=20)
    options = {
        "runtime": "mnn",
        "samples": [{"x": np.linspace(-8, 8, 1001, dtype="f")}],
        "atol": 1.0,
    }
    assert passwright.verify(source, source, **options).errors["y"] > 1e-4
    result = passwright.optimize(source, target="mnn")
    assert passwright.verify(source, result, **options).errors["y"] < 2e-6


def test_generated_images_hold_the_windows_of_their_pools():
    nodes = "t = Conv<strides = [32, 32]>(x, w)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)"
    source = proto(
        f"g (float[1,1,H,W] x) => (float[1,1,?,?] y) {{ {nodes} }}", w=normal(1, 1, 1, 1)
    )
    assert passwright.verify(source, source, runtime="openvino").verdict == "equal"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("t = HardSigmoid<alpha = 0.16666667>(x)  y = Mul(x, t)", ["HardSwish"]),
        ("y = Pow(x, two)", ["Mul"]),
        ("t = Pow(x, two)  y = ReduceMean(t)", ["Pow", "ReduceMean"]),
    ],
)
def test_mnn_gets_its_faster_forms(nodes, expected):
    source = proto(f"g (float[8] x) => (float[?] y) {{ {nodes} }}", two=np.float32(2))
    assert operators(passwright.optimize(source, target="mnn", verify=True)) == expected


def test_tract_still_refuses_names_of_sizes(tmp_path):
    onnx.save(onnx.shape_inference.infer_shapes(encoder_layer()), path := tmp_path / "m.onnx")
    assert "Impossible to unify" in passwright.verify(path, path, runtime="tract").reason


def test_a_pass_that_breaks_the_model_in_mnn_is_blamed(tmp_path):
    flags = "--add", "sum_residuals", "--runtime", "mnn", "--verify"
    done = optimize(tmp_path, encoder_layer("g = Relu(t)"), *flags)
    assert done.returncode == 1
    assert "first bad one" in done.stderr and "sum_residuals" in done.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("node", "trouble"),
    [("Hardmax(t)", "refuses Hardmax"), ("Mod<fmod = 1>(t, half)", "goes wrong at Mod")],
)
def test_the_first_bad_node_is_named_though_the_original_has_it_too(node, trouble, tmp_path):
    text = f"g (float[4,8] x) => (float[4,8] y) {{ t = Tanh(x)  u = {node}  y = Sigmoid(u) }}"
    done = optimize(tmp_path, proto(text, half=np.float32(0.3)), "--runtime", "mnn", "--verify")
    assert done.returncode == 1
    assert f"mnn first {trouble}" in done.stderr
    assert "the original already fails in mnn" in done.stderr


def test_a_node_that_the_runtime_gets_wrong_is_not_written(tmp_path):
    text = "g (float[8] x) => (float[8] y) <float k = {0.3}> { y = Mod<fmod = 1>(x, k) }"
    done = optimize(tmp_path, proto(text), "--target", "mnn")
    assert done.returncode == 2 and "Mod 'y': MNN computes Mod of floats wrongly" in done.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_device_that_is_not_there_checks_nothing(runtime):
    found = passwright.verify(encoder_layer(), encoder_layer(), runtime=f"{runtime}:nonsense")
    assert found.verdict == "could not check" and "has no device" in found.reason


def test_tract_has_one_thread(tmp_path):
    onnx.save(encoder_layer(), path := tmp_path / "m.onnx")
    done = command("bench", path, path, "--runtime", "tract", "--threads", 2)
    assert done.returncode == 2 and "cannot use 2 threads" in done.stderr


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"INFERENCE_PRECISION_HINT": "f32"}, "float32"),
        ({"EXECUTION_MODE_HINT": "ACCURACY"}, "float32"),
        ({}, None),
    ],
)
def test_openvino_says_what_it_computes_in(options, dtype, tmp_path):
    w, x = normal(64, 64), normal(8, 64, seed=1)
    onnx.save(
        proto("g (float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=w), tmp_path / "m.onnx"
    )
    loaded = OpenVino().load(
        tmp_path / "m.onnx", passwright.LoadOptions(threads=1, settings=options)
    )
    is_exact = np.allclose(loaded({"x": x})["y"], x @ w, atol=1e-4)
    assert is_exact == (loaded.dtype == "float32") and dtype in (None, loaded.dtype)
    exact = OpenVino().load(tmp_path / "m.onnx", passwright.LoadOptions(optimize=False))
    assert (exact.dtype, exact.settings) == ("float32", {"INFERENCE_PRECISION_HINT": "f32"})


def test_an_option_that_openvino_lacks_checks_nothing():
    choices = {"runtime": "openvino", "runtime_options": {"NO_SUCH": "1"}}
    found = passwright.verify(encoder_layer(), encoder_layer(), **choices)
    assert found.verdict == "could not check" and "NO_SUCH=1" in found.reason


def test_without_its_package_a_target_works_and_verifying_says_what_to_install(tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "cv2.py").write_text("raise ModuleNotFoundError(\"No module named 'cv2'\")")
    options = {"env": os.environ | {"PYTHONPATH": str(hidden)}}
    assert optimize(tmp_path, encoder_layer(), "--target", "opencv", **options).returncode == 0
    done = optimize(tmp_path, encoder_layer(), "--target", "opencv", "--verify", **options)
    assert done.returncode == 3
    assert "pip install opencv-python-headless" in done.stdout + done.stderr


def test_loading_the_packs_imports_no_runtime():
    script = """
import sys, passwright
passwright.build_pipeline(target=["openvino", "mnn", "opencv", "tract"])
assert not {"openvino", "MNN", "cv2", "tract"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("options", "opset"),
    [
        ({}, 20),
        ({"opset": 18}, 18),
        ({"skip": "choose_opset"}, 17),
        ({"settings": {"choose_opset.lowest": 11, "choose_opset.highest": 13}}, 13),
    ],
)
def test_the_user_overrules_the_targets_opset(options, opset):
    result = passwright.optimize(encoder_layer(), target="opencv", **options)
    assert [each.version for each in result.opset_import] == [opset]


def test_openvino_gets_a_hard_swish_in_one_node():
    nodes = "a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six)"
    numbers = {name: np.float32(n) for name, n in {"zero": 0, "three": 3, "six": 6}.items()}
    source = proto(f"g (float[8] x) => (float[8] y) {{ {nodes} }}", opset=11, **numbers)
    assert operators(passwright.optimize(source, target="openvino")) == ["HardSwish"]


@pytest.mark.parametrize(
    ("opset", "options", "least", "most"),
    [
        (17, {}, 0, 5e-6),
        (20, {}, 0, 5e-6),
        (20, {"settings": {"mnn.replace_gelu.exact": True}}, 0, 1e-6),
        (20, {"skip": "mnn.replace_gelu"}, 1e-4, 1e-3),  # MNN's own, until a release mends it
    ],
)
def test_the_error_of_gelu_in_mnn(options, least, most, opset):
    source = proto(f"g (float[N] t) => (float[N] g) {{ {GELU} }}", opset=13, **NUMBERS)
    t = np.array([*np.linspace(-8, 8, 1001), -1e30, -1e5, -300], np.float32)
    result = passwright.optimize(source, target="mnn", opset=opset, **options)
    if least:
        t = t[:-3]
    found = passwright.verify(source, result, runtime="mnn", samples=[{"t": t}], atol=1.0)
    assert least <= found.errors["g"] <= most


@pytest.mark.parametrize("zero_points", ["", ", z, zw"])
def test_products_that_the_cpu_would_clip_are_no_difference(zero_points):
    text = f"""g (float[4,8] x) => (float[4,2] y)
        <float s = {{0.01}}, uint8 z = {{200}}, int8 zw = {{-3}}> {{
        q = QuantizeLinear(x, s, z)  p = MatMulInteger(q, w{zero_points})  y = Cast<to = 1>(p) }}"""
    source = proto(text, opset=17, ir_version=8, w=np.full((8, 2), 127, np.int8))
    result = passwright.optimize(source, target="mnn")
    assert "MatMulInteger" not in operators(result)
    assert passwright.verify(source, result, runtime="mnn").verdict == "equal"


@pytest.mark.parametrize("threads", [1, 2])
def test_mnn_starts_only_the_threads_that_are_asked_for(threads, tmp_path):
    onnx.save(encoder_layer("g = Relu(t)"), tmp_path / "model.onnx")
    program = f"""
import os, pathlib, passwright, passwright_mnn
before = len(os.listdir("/proc/self/task"))
run = passwright_mnn.Mnn().load(pathlib.Path.cwd() / "model.onnx", passwright.LoadOptions(threads={threads}))
pathlib.Path("started").write_text(str(len(os.listdir("/proc/self/task")) - before))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert int((tmp_path / "started").read_text()) == threads - 1
