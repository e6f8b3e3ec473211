import pickle

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from imaginary_devices import partitions, pipeline_for
from passwright import SideFile, Target, UsageError
from passwright.testing import check_pass
from support import model, normal, operators, run

RUNS = ["MatMul | Add | Relu"]
WEIGHTS = {name: normal(32, 32, seed=seed) for seed, name in enumerate("uvw")}


def graph(nodes="a = MatMul(x, u)  s = Sin(a)  b = MatMul(s, v)  y = Add(a, b)"):
    return model(f"g (float[4,32] x) => (float[4,32] y) {{ {nodes} }}", **WEIGHTS)


def to_blob(partition):
    """The "compiled code" is the partition itself."""
    blob = SideFile(ir.to_proto(partition).SerializeToString(), partition.graph.name)
    outputs = [ir.Value(name=value.name) for value in partition.graph.outputs]
    return [ir.node("Blob", partition.graph.inputs, {"file": blob}, domain="acme", outputs=outputs)]


def compiled(source, compile=to_blob, **options):
    pipeline = pipeline_for(Target("chip", runs=RUNS, compile=compile))
    return passwright.optimize(source, pipeline=pipeline, **options)


def test_each_partition_becomes_a_blob_that_computes_it(tmp_path):
    source, result = graph(), graph()
    compiled(result, verify=True)
    assert operators(result) == ["Blob", "Sin", "Blob"]
    assert not result.functions and not result.graph.initializers
    assert len(passwright.save(result, tmp_path / "out.onnx")) == 3

    values = {"x": normal(4, 32)}
    for node in onnx.load(tmp_path / "out.onnx").graph.node:
        if node.op_type == "Sin":
            results = [np.sin(values[node.input[0]])]
        else:
            blob = onnx.load(tmp_path / node.attribute[0].s.decode())
            results = run(blob, **{name: values[name] for name in node.input})
        values |= zip(node.output, results)
    np.testing.assert_allclose(values["y"], run(source, x=values["x"])[0], atol=1e-3)


def test_verification_sees_a_fault_beside_the_blobs():
    result = graph()
    compiled(result)
    assert passwright.verify(graph(), result)
    result.graph[1].op_type = "Cos"
    assert passwright.verify(graph(), result).verdict == "different"


def test_side_files_follow_the_model_to_another_folder(tmp_path):
    result = graph()
    compiled(result)
    _, *blobs = passwright.save(result, tmp_path / "a.onnx")
    (tmp_path / "other").mkdir()
    passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "other" / "b.onnx")
    assert all((tmp_path / "other" / p.name).read_bytes() == p.read_bytes() for p in blobs)


def test_a_side_file_replaces_no_other_file(tmp_path):
    result = graph()
    compiled(result)
    (taken := tmp_path / result.graph[0].attributes["file"].value).write_text("mine")
    with pytest.raises(UsageError, match="another file of that name"):
        passwright.save(result, tmp_path / "a.onnx")
    assert taken.read_text() == "mine" and not (tmp_path / "a.onnx").exists()


def test_a_side_file_has_a_plain_name_and_can_be_pickled():
    file = pickle.loads(pickle.dumps(SideFile(b"code", "../up")))
    assert file.startswith("___up.") and file.data == b"code"


def test_a_compiler_that_loses_an_output():
    with pytest.raises(UsageError, match="no node for chip_0 gives its output 'a'"):
        compiled(graph(), lambda partition: [ir.node("Blob", partition.graph.inputs, domain="a")])


LAYERS = "a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w)"


@pytest.mark.parametrize(
    ("limit", "products"), [(14_000, [3]), (10_000, [2, 1]), (6000, [1, 1, 1])]
)
def test_a_partition_keeps_within_its_memory(limit, products):
    """Each weight has 4,096 bytes, and each other tensor 512."""
    result = check_pass(
        pipeline_for(Target("chip", runs=RUNS, partition_bytes=limit)), graph(LAYERS)
    )
    assert [part.count("MatMul") for part in partitions(result)] == products


def test_a_node_that_is_too_large_stays_on_the_cpu():
    report = pipeline_for(Target("chip", runs=RUNS, partition_bytes=5000)).run(graph(LAYERS))
    reason = report.details["placement"]["cpu_nodes"][0]["reason"]
    assert reason == "MatMul needs 5120 bytes, and a partition may have 5000"


def test_a_second_target_takes_no_credit_for_the_first_ones_partition():
    source = graph(LAYERS)
    pipeline_for(Target("first", runs=RUNS)).run(source)
    report = pipeline_for(Target("second", runs=RUNS, compile=to_blob)).run(source)
    placement = report.details["placement"]
    assert (placement["partitions"], placement["device_share"]) == (0, 0)
    assert operators(source) == ["first_0"] and "first_0 stay with" in report.warnings[0]
