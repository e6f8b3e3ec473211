import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

import passwright
from passwright._io import saving
from passwright._tensors import lazy
from support import assert_same, command, normal, operators, proto, run

X = normal(2, 64)
SCALED = "g (float[N,64] x) => (float[N,32] y) <float k = {2}> { t = Transpose(w)  m = MatMul(x, t)  y = Mul(m, k) }"


def scaled():
    return proto(SCALED, w=normal(32, 64))


def save_external(model, path, location=None):
    onnx.save(model, path, save_as_external_data=True, location=location or f"{path.name}.data")


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_the_layout_is_kept(tmp_path, external, in_place):
    source, result = tmp_path / "a.onnx", tmp_path / ("a.onnx" if in_place else "b.onnx")
    (save_external if external else onnx.save)(scaled(), source)
    passwright.optimize_file(source, result)
    assert operators(onnx.load(result)) == ["MatMul"]
    assert result.with_name(f"{result.name}.data").exists() == external
    assert len(list(tmp_path.iterdir())) == (1 + external) * (2 - in_place)
    onnx.checker.check_model(result, full_check=True)
    assert_same(run(scaled(), x=X), run(result, x=X))
    assert_same(run(scaled(), x=X), run(source, x=X))


def test_a_model_stays_usable_after_it_is_saved_over_its_own_file(tmp_path):
    onnx.save(scaled(), tmp_path / "a.onnx")
    model = passwright.optimize(passwright.load(tmp_path / "a.onnx"))
    passwright.save(model, tmp_path / "a.onnx")
    assert_same(run(scaled(), x=X), run(model, x=X))


def test_a_file_that_changed_under_a_model_is_not_read(tmp_path):
    onnx.save(scaled(), tmp_path / "a.onnx")
    model = passwright.load(tmp_path / "a.onnx")
    onnx.save(proto(SCALED, w=normal(64, 64)), tmp_path / "a.onnx")
    with pytest.raises(passwright.ModelError, match="has changed"):
        passwright.save(model, tmp_path / "b.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


def test_the_inputs_data_file_is_never_taken_for_the_outputs(tmp_path):
    save_external(scaled(), tmp_path / "a.onnx", "b.onnx.data")
    passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
    for name in ("a.onnx", "b.onnx"):
        assert_same(run(scaled(), x=X), run(tmp_path / name, x=X))
    with pytest.raises(passwright.UsageError, match="holds the input model's weights"):
        passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx.data")


KILLED = """
import os, sys, passwright
left, replace = int(sys.argv[2]), os.replace
def dying(*paths):
    global left
    left -= 1
    os._exit(9) if left < 0 else replace(*paths)
os.replace = dying
passwright.optimize_file(sys.argv[1], sys.argv[1])
"""


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_killed_run_leaves_a_whole_model(tmp_path, renames):
    save_external(scaled(), tmp_path / "a.onnx")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, tmp_path / "a.onnx", str(renames)], check=False
    )
    assert killed.returncode == 9
    assert_same(run(scaled(), x=X), run(tmp_path / "a.onnx", x=X))


def test_too_large_a_model_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_SINGLE_FILE", 4000)
    assert [p.name for p in passwright.save(scaled(), tmp_path / "a.onnx")] == [
        "a.onnx",
        "a.onnx.data",
    ]
    assert_same(run(scaled(), x=X), run(tmp_path / "a.onnx", x=X))


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_never_held(tmp_path, monkeypatch, external):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1 << 18)
    model = proto(SCALED.replace("64", "2048").replace("32", "3000"), w=normal(3000, 2048))
    x = normal(1, 2048)
    expected = run(model, x=x)
    (save_external if external else onnx.save)(model, tmp_path / "a.onnx")
    passwright.default_registry()
    tracemalloc.start()
    passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 2048 * 4 / 4
    assert_same(expected, run(tmp_path / "b.onnx", x=x))


def test_more_data_files_than_may_be_open(tmp_path):
    resource = pytest.importorskip("resource")
    weights = {f"w{i}": normal(300, seed=i) for i in range(200)}
    model = proto(
        f"g (float[300] x) => (float[300] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights
    )
    expected = run(model, x=normal(300))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    done = command(
        "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert_same(expected, run(tmp_path / "b.onnx", x=normal(300)))


def test_weights_in_constant_nodes_and_in_packed_fields(tmp_path):
    data = normal(64, 128)
    model = proto("g (float[N,64] x) => (float[N,128] y) { m = MatMul(x, c)  y = Add(m, w) }")
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(data))
    )
    model.graph.initializer.append(
        helper.make_tensor("w", onnx.TensorProto.FLOAT, [2, 128], data[:2])
    )
    onnx.save(model, tmp_path / "a.onnx")
    loaded = passwright.load(tmp_path / "a.onnx")
    assert isinstance(loaded.graph.initializers["w"].const_value, lazy.Stored)
    assert isinstance(loaded.graph[0].attributes["value"].value, lazy.Stored)
    passwright.save(loaded, tmp_path / "b.onnx")
    assert_same(run(model, x=X), run(tmp_path / "b.onnx", x=X), tolerance=0)


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats(tmp_path, suffix):
    onnx.save(scaled(), tmp_path / "a.onnx")
    text = tmp_path / f"b{suffix}"
    passwright.optimize_file(tmp_path / "a.onnx", text)
    text.write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n"))
    passwright.optimize_file(text, tmp_path / "c.onnx")
    assert_same(run(scaled(), x=X), run(tmp_path / "c.onnx", x=X))


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save_external(scaled(), snapshot / "model.onnx")
    for index, path in enumerate(list(snapshot.iterdir())):
        path.rename(blobs / str(index))
        path.symlink_to(f"../../blobs/{index}")
    contents = {path: path.read_bytes() for path in blobs.iterdir()}
    passwright.optimize_file(snapshot / "model.onnx", snapshot / "model.onnx")
    assert_same(run(scaled(), x=X), run(snapshot / "model.onnx", x=X))
    assert {path: path.read_bytes() for path in blobs.iterdir()} == contents


def test_zipmap_goes_through_whole(tmp_path):
    model = proto(
        "g (float[N,2] x) => (seq(map(int64, float)) y) "
        "{ i = Identity(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(i) }",
        imports=', "ai.onnx.ml" : 1',
    )
    onnx.save(model, tmp_path / "a.onnx")
    report = passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx", verify=True)
    after = onnx.load(tmp_path / "b.onnx")
    assert operators(after) == ["ZipMap"]
    assert after.graph.output == model.graph.output
    assert report.verification["verdict"] == "equal"
    assert passwright.inspect(tmp_path / "b.onnx")["outputs"][0]["type"] == "sequence(map)"


def test_sparse_tensors_stay_sparse():
    values, indices = (
        numpy_helper.from_array(np.float32([5, 6]), "s"),
        numpy_helper.from_array(np.int64([1, 3])),
    )
    sparse = helper.make_sparse_tensor(values, indices, [4])
    model = proto(
        "g (float[4] x) => (float[4] y) { i = Identity(x)  a = Add(i, s)  y = Mul(a, c) }"
    )
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    after = passwright.optimize(model)
    assert operators(after) == ["Constant", "Add", "Mul"]
    assert list(after.graph.sparse_initializer) == [sparse]
    assert after.graph.node[0].attribute[0].sparse_tensor == sparse
    assert_same(run(model, x=normal(4)), run(after, x=normal(4)))


def test_metadata_and_annotations_stay_and_the_callers_proto_is_untouched():
    model = proto(
        "g (float[2] x) => (float[2] y) <float s = {0.5}, float[2] w = {1, 2}>"
        "{ t = Identity(x)  u = Add(t, w)  r = Relu(u)  y = Relu(r) }"
    )
    model.doc_string = "about"
    helper.set_model_props(model, {"licence": "MIT"})
    model.graph.initializer[1].metadata_props.add(key="k", value="v")
    annotation = model.graph.quantization_annotation.add(tensor_name="u")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="s")
    before = model.SerializeToString()
    after = passwright.optimize(passwright.optimize(model))
    assert model.SerializeToString() == before
    assert (after.doc_string, after.metadata_props) == ("about", model.metadata_props)
    assert list(after.graph.quantization_annotation) == [annotation]
    assert list(after.graph.initializer) == list(model.graph.initializer)


def test_a_model_loaded_by_onnx_ir_can_be_optimized_and_saved_elsewhere(tmp_path):
    save_external(scaled(), tmp_path / "a.onnx")
    (tmp_path / "other").mkdir()
    passwright.save(
        passwright.optimize(ir.load(tmp_path / "a.onnx")), tmp_path / "other" / "b.onnx"
    )
    assert_same(run(scaled(), x=X), run(tmp_path / "other" / "b.onnx", x=X))


def test_a_proto_without_its_external_data_keeps_its_references(tmp_path):
    save_external(scaled(), tmp_path / "a.onnx")
    after = passwright.optimize(onnx.load(tmp_path / "a.onnx", load_external_data=False))
    onnx.save(after, tmp_path / "b.onnx")
    assert_same(run(scaled(), x=X), run(tmp_path / "b.onnx", x=X))


def with_training_info(path):
    model = scaled()
    model.training_info.add()
    onnx.save(model, path)


def with_data(then):
    def write(path):
        save_external(scaled(), path)
        then(path, path.with_name(f"{path.name}.data"))

    return write


def moved_outside(path, data):
    return data.rename(path.parent.parent / "secret")


BAD_FILES = {
    "no such file": lambda path: None,
    "the folder has no .onnx files": lambda path: path.mkdir(),
    "not a regular file": lambda path: getattr(os, "mkfifo", lambda _: pytest.skip("no pipes"))(
        path
    ),
    "is empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(scaled().SerializeToString()[:3000]),
    "not an ONNX model": lambda path: path.write_text("<html>Not found</html>"),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "training_info": with_training_info,
    "is missing": with_data(lambda path, data: data.unlink()),
    "too short": with_data(lambda path, data: os.truncate(data, 100)),
    "outside": with_data(
        lambda path, data: (moved_outside(path, data), relocate(path, "../secret"))
    ),
    "outside the": with_data(lambda path, data: relocate(path, str(moved_outside(path, data)))),
    "outside the model's": with_data(lambda path, data: data.symlink_to(moved_outside(path, data))),
    "does not fit": lambda path: onnx.save(
        helper.make_model(
            helper.make_graph(
                [], "g", [], [], [onnx.TensorProto(name="w", data_type=1, dims=[2**40])]
            )
        ),
        path,
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line(tmp_path, cli, cause):
    path = tmp_path / "models" / "a.onnx"
    path.parent.mkdir()
    BAD_FILES[cause](path)
    status, out, err = cli("optimize", path, "-o", tmp_path / "b.onnx")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err.removeprefix(f"error: {path}")
    assert not (tmp_path / "b.onnx").exists()


def test_compactly_stored_integers_do_not_grow():
    table = helper.make_tensor(
        "w", onnx.TensorProto.INT64, [100, 100], [i % 100 for i in range(10_000)]
    )
    listed = [i % 100 for i in range(5000)]
    model = proto(
        "g (int64[N] x) => (int64[N,100] y, int64[N] z) { t = Transpose(w)  y = Gather(t, x)"
        f"  c = Constant<value_ints = {listed}>()  z = Gather(c, x) }}"
    )
    model.graph.initializer.append(table)
    assert passwright.optimize(model).ByteSize() <= model.ByteSize() + 4096
