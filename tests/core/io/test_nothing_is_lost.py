"""No run costs a user a file, whatever lies in the folder and however the run ends."""

import builtins
import errno
import hashlib
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import passwright
from passwright._io import neighbours, protos, scratch, wire
from support import PASSWRIGHT, assert_same, normal, proto, run

X = normal(2, 64)
SCALED = "g (float[N,64] x) => (float[N,32] y) <float k = {2}> { t = Transpose(w)  m = MatMul(x, t)  y = Mul(m, k) }"


def scaled(seed=0):
    return proto(SCALED, w=normal(32, 64, seed=seed))


def write(path, seed=0):
    onnx.save(scaled(seed), path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def assert_gives(path, seed=0):
    assert_same(run(scaled(seed), x=X), run(passwright.load(path), x=X))


def hidden(folder):
    return sorted(path.name for path in folder.glob(".*"))


@pytest.mark.parametrize("name", ["v1.onnx", "out.onnx.bak", "old"])
def test_a_renamed_result_keeps_its_weights(tmp_path, name):
    write(tmp_path / "out.onnx").rename(tmp_path / name)
    for _ in range(2):
        passwright.optimize_file(write(tmp_path / "other.onnx", 1), tmp_path / "out.onnx")
        (tmp_path / "other.onnx.data").unlink()
    assert_gives(tmp_path / name)
    assert_gives(tmp_path / "out.onnx", 1)
    assert sorted(p.name for p in tmp_path.glob("out*.data")) == [
        "out.onnx.1.data",
        "out.onnx.data",
    ]


@pytest.mark.parametrize("copy", [shutil.copy, os.link])
def test_a_backup_keeps_its_weights(tmp_path, copy):
    copy(write(tmp_path / "model.onnx"), tmp_path / "backup.onnx")
    passwright.optimize_file(tmp_path / "model.onnx", tmp_path / "model.onnx")
    assert_gives(tmp_path / "backup.onnx")
    assert_gives(tmp_path / "model.onnx")


def test_a_link_to_the_inputs_weights_is_not_replaced(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    write(snapshot / "model.onnx")
    for index, path in enumerate(list(snapshot.iterdir())):
        path.rename(blobs / str(index))
        path.symlink_to(f"../blobs/{index}")
    (snapshot / "model.onnx").rename(snapshot / "orig.onnx")
    passwright.optimize_file(snapshot / "orig.onnx", snapshot / "model.onnx")
    assert_gives(snapshot / "orig.onnx")
    assert_gives(snapshot / "model.onnx")


def test_weights_that_a_neighbour_reaches_through_a_link_stay(tmp_path):
    write(tmp_path / "a.onnx")
    (tmp_path / "a.onnx.data").rename(tmp_path / "out.onnx.data")
    (tmp_path / "a.onnx.data").symlink_to("out.onnx.data")
    passwright.optimize_file(write(tmp_path / "b.onnx", 1), tmp_path / "out.onnx")
    assert_gives(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "o.onnx", "--report", "o.onnx.data"], "would overwrite a model"),
        (["-o", "o.onnx", "--report", "other.onnx"], "would overwrite a model"),
        (["-o", "o.onnx", "--report", "other.onnx.data"], "holds the weights of other.onnx"),
        (["-o", "o.onnx", "--report", "locked.onnx.json"], "is read-only"),
        (["-o", "o.onnx", "--pipeline", "p.toml", "--report", "p.toml"], "another input"),
        (["-o", "other.onnx.data"], "holds the weights of other.onnx"),
        (["-o", "locked.onnx"], "is read-only"),
        (["-o", "o.ort"], ".ort is another format"),
        (["-o", "-"], "standard output"),
    ],
)
def test_a_destination_that_would_cost_a_file_is_refused(tmp_path, monkeypatch, cli, flags, cause):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.onnx")
    write(tmp_path / "other.onnx", 1)
    Path("p.toml").write_text("[stages]\n")
    for name in ("locked.onnx", "locked.onnx.json"):
        Path(name).write_text("precious")
        Path(name).chmod(0o444)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = cli("optimize", "in.onnx", *flags)
    assert (status, cause in err) == (2, True), err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_read_only_data_file_is_passed_over(tmp_path):
    (tmp_path / "out.onnx.data").write_text("precious")
    (tmp_path / "out.onnx.data").chmod(0o444)
    passwright.optimize_file(write(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_text() == "precious"
    assert_gives(tmp_path / "out.onnx")


STOPPED = """
import os, signal, sys
from _passwright_script import run
left, number, replace = int(sys.argv.pop()), int(sys.argv.pop()), os.replace
def stopping(*paths):
    global left
    left -= 1
    os.kill(os.getpid(), number) if left < 0 else None
    replace(*paths)
os.replace = stopping
run()
"""


def stopped(path, number, renames):
    def heed_hangups():  # the tests themselves may run under nohup
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    words = ["optimize", path, "-o", path, str(int(number)), str(renames)]
    argv = [sys.executable, "-c", STOPPED, *words]
    return subprocess.run(argv, check=False, preexec_fn=heed_hangups).returncode


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_the_next_run_removes_what_a_killed_one_left(tmp_path, renames):
    assert stopped(write(tmp_path / "a.onnx"), signal.SIGKILL, renames) == -signal.SIGKILL
    assert hidden(tmp_path)
    onnx.load(tmp_path / "a.onnx")  # which refuses a data file with two hard links
    passwright.save(scaled(), tmp_path / "b.onnx")
    assert_gives(tmp_path / "a.onnx")  # which may still name a hidden data file
    passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "a.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "a.onnx.data", "b.onnx"]
    assert_gives(tmp_path / "a.onnx")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_run_cleans_up_itself(tmp_path, number):
    assert stopped(write(tmp_path / "a.onnx"), number, 0) == 128 + number
    assert not hidden(tmp_path)
    assert_gives(tmp_path / "a.onnx")


def test_a_data_file_that_the_replaced_model_does_not_read_stays(tmp_path):
    (tmp_path / "out.onnx.data").write_text("read by a model somewhere else")
    for seed in (0, 1):
        passwright.save(scaled(seed), tmp_path / "out.onnx", external_data=True)
    assert (tmp_path / "out.onnx.data").read_text() == "read by a model somewhere else"
    assert len(list(tmp_path.iterdir())) == 3
    assert_gives(tmp_path / "out.onnx", 1)


def test_weights_that_a_model_in_a_parent_folder_shares_stay(tmp_path):
    (tmp_path / "inner").mkdir()
    shared = onnx.load(write(tmp_path / "inner" / "m.onnx"), load_external_data=False)
    shared.graph.initializer[-1].external_data[0].value = "inner/m.onnx.data"
    (tmp_path / "outer.onnx").write_bytes(shared.SerializeToString())
    passwright.save(scaled(1), tmp_path / "inner" / "m.onnx", external_data=True)
    with pytest.raises(passwright.UsageError, match=r"holds the weights of outer\.onnx"):
        passwright.save(scaled(1), tmp_path / "inner" / "m.onnx.data")
    assert_gives(tmp_path / "outer.onnx")
    assert_gives(tmp_path / "inner" / "m.onnx", 1)


def test_names_are_compared_as_the_file_system_compares_them(tmp_path, monkeypatch):
    (tmp_path / "Model.onnx").touch()
    real = Path.lstat

    def ignoring_case(path):
        return real(tmp_path / "Model.onnx" if path.name.lower() == "model.onnx" else path)

    assert neighbours.entry(tmp_path / "MODEL.onnx").name == "MODEL.onnx"
    monkeypatch.setattr(Path, "lstat", ignoring_case)
    assert neighbours.entry(tmp_path / "MODEL.onnx").name == "Model.onnx"


def test_two_runs_with_one_output_leave_one_whole_result(tmp_path, monkeypatch):
    out, replace, rivals = tmp_path / "out.onnx", os.replace, []

    def overtaken(new, target):
        replace(new, target)
        if not rivals:  # the weights are in place, and the graph is not
            shifted = proto(SCALED.replace("{2}", "{3}"), w=normal(32, 64, seed=1))
            rivals.append(
                threading.Thread(
                    target=passwright.save, args=(shifted, out), kwargs={"external_data": True}
                )
            )
            rivals[0].start()
            rivals[0].join(0.3)

    monkeypatch.setattr(os, "replace", overtaken)
    passwright.save(scaled(), out, external_data=True)
    rivals[0].join()
    assert_same([1.5 * run(scaled(1), x=X)[0]], run(out, x=X))


def test_a_model_that_is_replaced_while_it_is_read_is_not_mixed(tmp_path, monkeypatch):
    path, adopt = write(tmp_path / "a.onnx"), protos.adopt

    def overtaken(*args):
        monkeypatch.undo()
        passwright.save(scaled(1), path, external_data=True)
        return adopt(*args)

    monkeypatch.setattr(protos, "adopt", overtaken)
    with pytest.raises(passwright.ModelError, match="has changed"):
        passwright.load(path)


def test_a_checksum_is_checked_and_kept(tmp_path):
    def digest(path):
        return hashlib.sha1(Path(f"{path}.data").read_bytes()).hexdigest()

    source, out = write(tmp_path / "a.onnx"), tmp_path / "out.onnx"
    stated = onnx.load(source, load_external_data=False)
    stated.graph.initializer[-1].external_data.add(key="checksum", value=digest(source))
    source.write_bytes(stated.SerializeToString())
    passwright.optimize_file(source, out)
    [weight] = [
        t for t in onnx.load(out, load_external_data=False).graph.initializer if t.external_data
    ]
    assert {item.key: item.value for item in weight.external_data}["checksum"] == digest(out)
    with open(f"{source}.data", "r+b") as file:
        file.write(b"damage")
    with pytest.raises(passwright.ModelError, match="does not match the checksum of tensor 'w'"):
        passwright.load(source)


def test_the_files_of_a_run_that_is_alive_stay(tmp_path):
    with scratch.scratch_files(tmp_path) as path_for:
        path_for(".tmp").write_text("half written")
        passwright.save(scaled(), tmp_path / "a.onnx")
        assert path_for(".tmp").exists()
    assert not hidden(tmp_path)


@pytest.fixture
def windows_rules(monkeypatch):
    """A file that is open can be neither replaced nor removed."""
    opened, real_open = [], io.open

    def tracking(*args, **options):
        opened.append(real_open(*args, **options))
        return opened[-1]

    def refusing(function):
        def guarded(*paths, **options):
            if any(not file.closed and str(file.name) in map(str, paths) for file in opened):
                raise PermissionError(errno.EACCES, "the file is being used by another process")
            return function(*paths, **options)

        return guarded

    for module in (io, builtins):
        monkeypatch.setattr(module, "open", tracking)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


@pytest.mark.parametrize("external", [False, True])
def test_saving_in_place_under_the_rules_of_windows(tmp_path, windows_rules, external):
    path = tmp_path / "a.onnx"
    write(path) if external else onnx.save(scaled(), path)
    model = passwright.optimize(passwright.load(path))
    passwright.save(model, path)
    assert_gives(path)
    assert_same(run(scaled(), x=X), run(model, x=X))
    assert not hidden(tmp_path)


def test_a_name_outside_the_code_page_of_a_pipe(tmp_path):
    model = proto("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "输出"
    onnx.save(model, tmp_path / "a.onnx")
    argv = [PASSWRIGHT, "verify", tmp_path / "a.onnx", tmp_path / "a.onnx"]
    done = subprocess.run(
        argv, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=False
    )
    assert (done.returncode, b"\\u8f93" in done.stdout) == (0, True)


def test_a_long_list_of_sizes_stays_in_the_model_file(tmp_path):
    parts = ", ".join(f"p{i}" for i in range(200))
    text = f"g (float[300] x) => (float[1] y) {{ s = Add(x, w)  {parts} = Split(s, sizes)  y = Neg(p0) }}"
    source = proto(text, w=normal(300), sizes=np.int64([1, 2] * 100))
    passwright.save(source, tmp_path / "a.onnx", external_data=True)
    assert_same(run(source, x=normal(300)), run(tmp_path / "a.onnx", x=normal(300)))


def with_tensor(tensor_bytes):
    model = proto("g (float[600] x) => (float[600] y) { y = Add(x, w) }")
    graph = wire._header(5, len(tensor_bytes)) + tensor_bytes
    return model.SerializeToString() + wire._header(7, len(graph)) + graph


def test_floats_that_are_partly_packed_are_all_read(tmp_path):
    data = normal(600)
    packed = onnx.TensorProto(name="w", data_type=1, dims=[600], float_data=data[:599])
    (tmp_path / "a.onnx").write_bytes(
        with_tensor(packed.SerializeToString() + b"\x25" + data[599:].tobytes())
    )
    assert_same([data], run(passwright.load(tmp_path / "a.onnx"), x=np.zeros(600, np.float32)))


def test_unknown_fields_are_dropped_with_a_warning(tmp_path):
    group = b"\xa3\x06" + b"\x3a\x02ab" + b"\xa4\x06"
    (tmp_path / "a.onnx").write_bytes(scaled().SerializeToString() + group)
    report = passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert "does not know, which were dropped" in report.warnings[0]
    assert_gives(tmp_path / "b.onnx")


def failing(number):
    def fail(*args, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_under_the_dump_folder(tmp_path, cli, monkeypatch):
    source = write(tmp_path / "a.onnx")
    monkeypatch.setattr(os, "replace", failing(errno.ENOSPC))
    status, _, err = cli(
        "optimize", source, "-o", tmp_path / "b.onnx", "--dump-dir", tmp_path / "d"
    )
    assert status == 2 and "cannot write" in err and "no space left" in err


def test_a_data_file_that_cannot_be_read_is_not_blamed_on_a_pass(tmp_path, monkeypatch):
    model = passwright.load(write(tmp_path / "a.onnx"))
    monkeypatch.setattr(Path, "open", failing(errno.EACCES))
    with pytest.raises(
        passwright.ModelError, match=r"cannot read .*a\.onnx\.data: permission denied"
    ):
        passwright.optimize(model)


def test_running_out_of_memory_is_called_that(tmp_path, cli, monkeypatch):
    def exhausted(*args, **options):
        raise MemoryError

    source = write(tmp_path / "a.onnx")
    monkeypatch.setattr("onnx_ir._core.Node.__init__", exhausted)
    assert cli("optimize", source, "-o", tmp_path / "b.onnx")[::2] == (
        2,
        "error: there is not enough memory for this model\n",
    )
