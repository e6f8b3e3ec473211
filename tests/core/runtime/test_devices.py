import importlib
import os
import sys
from pathlib import Path

import onnx
import pytest

import passwright
from passwright import UsageError
from passwright._runtime.backend import Backend
from passwright._runtime.session import Session
from passwright.testing import probe
from support import model, pack_of, proto


def chain(*operators):
    body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(operators))
    return f"g (float[4,3] v0) => (float[4,3] v{len(operators)}) {{ {body} }}"


@pytest.fixture
def runtimes(monkeypatch, registry):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    module = importlib.import_module("flawed_runtimes")
    registry.add_pack(pack_of(module.Chip()))
    return module


def test_bench_says_where_each_model_ran(runtimes, cli, tmp_path):
    onnx.save(proto(chain("Neg", "Sin", "Sin")), tmp_path / "a.onnx")
    onnx.save(proto(chain("Neg")), tmp_path / "b.onnx")
    flags = "--runtime", "chip:NPU", "--runtime-option", "gain=1", "--seconds", "0"
    status, out, _ = cli("bench", tmp_path / "a.onnx", tmp_path / "b.onnx", *flags)
    where = "ran on the chip, computing in float16, with gain=1 mode=fast"
    assert status == 0 and f"A {where}, but for 2 Sin on the CPU B {where} " in " ".join(
        out.split()
    )


@pytest.mark.parametrize(
    ("operator", "choices", "cause"),
    [
        ("Neg", {"runtime": "chip:gpu"}, "chip has no device 'gpu'; it has npu"),
        ("Sin", {"runtime": "chip"}, "chip leaves every node to the CPU (1 Sin)"),
        ("Neg", {"runtime": "chip", "runtime_options": {"gian": "1"}}, "no option 'gian'"),
        ("Neg", {"runtime_options": {"device_id": "1"}}, "no option 'device_id' for the CPU"),
        ("Neg", {"runtime_options": {"library": "absent.so"}}, "cannot load the library"),
        ("Neg", {"runtime": "onnxruntime:azure"}, "leaves every node to the CPU (1 Neg)"),
    ],
)
def test_a_choice_that_cannot_be_honoured_is_no_verdict(runtimes, operator, choices, cause):
    source = proto(chain(operator))
    found = passwright.verify(source, source, **choices)
    assert found.verdict == "could not check" and cause in found.reason
    with pytest.raises(UsageError) as caught:
        passwright.bench(source, source, **choices)
    assert cause in str(caught.value)


def test_more_threads_than_the_runtime_has(runtimes):
    with pytest.raises(UsageError, match="chip cannot use 4 threads"):
        passwright.bench(proto(chain("Neg")), proto(chain("Neg")), runtime="chip", threads=4)


def test_the_probe_allows_for_float16_names_its_nodes_and_lists_fallbacks(runtimes):
    cases = {
        "Exp": chain("Exp"),
        "Cos": chain("Cos"),
        "Sin": chain("Sin"),
        "mix": chain("Neg", "Sin"),
    }
    found = [(each.name, each.problem) for each in probe("chip", cases)]
    assert found == [("Cos", "differs"), ("Sin", "refuses"), ("mix", "refuses")]
    [fault] = probe("chip", {"Exp": chain("Exp")}, runtime_options={"gain": "1.1"})
    assert fault.problem == "differs"


def test_flags_that_choose_the_same_backend_in_another_folder(runtimes):
    backend = Backend(passwright.OnnxRuntime(), "cuda", {"device_id": "1", "library": "ops.so"})
    library = f"--runtime-option=library={Path('ops.so').absolute()}"
    assert backend.flags() == [
        "--runtime=onnxruntime:cuda",
        "--runtime-option=device_id=1",
        library,
    ]
    assert backend.reference.flags() == [library]
    assert Backend(passwright.OnnxRuntime(), "CPU") == Backend()


def test_the_runtimes_process_sends_no_telemetry(runtimes, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with Session(model(chain("Neg")), Backend(runtimes.Telltale())) as session:
        process, telemetry_is_off = session.placement.device.split()
    assert int(process) != os.getpid() and telemetry_is_off == "1"


def test_a_frozen_app_does_not_start_itself_again(runtimes, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with Session(model(chain("Neg")), Backend(runtimes.Telltale())) as session:
        assert int(session.placement.device.split()[0]) == os.getpid()
