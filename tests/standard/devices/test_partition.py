import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
import passwright_standard
from passwright import Target, need, shape
from passwright.testing import check_pass
from support import assert_same, model, normal, operators, proto, run

WEIGHTS = {"w": normal(8, 8), "v": normal(8, 8, seed=1)}


def is_static(x):
    need(all(isinstance(size, int) for size in shape(x)), "the shape is dynamic")


def pipeline(tensors=None, **options):
    """The default pipeline for a device that runs a few standard operators."""
    registry = passwright.PassRegistry()
    passwright_standard.passwright_register_passes(registry)
    runs = ["MatMul | Add | Relu | Tanh | Split | DequantizeLinear | If"]
    registry.add_target(Target("my-chip", runs=runs, tensors=tensors))
    return passwright.build_pipeline(target="my-chip", registry=registry, **options)


def graph(nodes, outputs="float[4,8] y", inputs="float[4,8] x", **weights):
    return model(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **(WEIGHTS | weights))


def partitions(result):
    return [[node.op_type for node in function] for function in result.functions.values()]


def placement(source, **options):
    return pipeline(**options).run(source).details["placement"]


AROUND_SIN = "a = MatMul(x, w)  s = Sin(a)  b = MatMul(s, v)  y = Add(a, b)"


def test_a_path_through_the_cpu_parts_two_groups():
    result = check_pass(pipeline(), graph(AROUND_SIN))
    assert operators(result) == ["my_chip_0", "Sin", "my_chip_1"]
    assert partitions(result) == [["MatMul"], ["MatMul", "Add"]]


def test_branches_that_do_not_meet_share_a_function():
    nodes = "y = MatMul(x, w)  s = Sin(x)  z = MatMul(s, v)"
    result = check_pass(pipeline(), graph(nodes, "float[4,8] y, float[4,8] z"))
    assert operators(result) == ["Sin", "my_chip_0"]
    assert [value.name for value in result.graph.outputs] == ["y", "z"]


def test_the_report_says_what_runs_where():
    source = graph(f"r = Relu(x)  c = Cos(r)  {AROUND_SIN.replace('(x', '(c')}")
    report = pipeline().run(source)
    found = report.details["placement"]
    assert found["partitions"] == 2
    assert found["device_share"] == pytest.approx((2 * 512 + 32) / (2 * 512 + 4 * 32))
    assert [(each["name"], each["operator"]) for each in found["cpu_nodes"]] == [
        ("r", "Relu"),
        ("c", "Cos"),
        ("s", "Sin"),
    ]
    assert "does too little" in found["cpu_nodes"][0]["reason"]
    assert found["cpu_nodes"][1]["reason"] == "my-chip does not run Cos"
    assert report.notes == [
        "my-chip runs 91.7% of the FLOPs, in 2 partitions; the CPU runs 1 Relu, 1 Cos, 1 Sin"
    ]
    assert placement(source) == found


def test_explain_says_why_a_node_is_on_the_cpu():
    findings = passwright.explain(graph(AROUND_SIN), "partition", pipeline=pipeline())
    assert [(each.reason, each.places) for each in findings if each.reason] == [
        ("my-chip does not run Sin", [("Sin 's'",)])
    ]


@pytest.mark.parametrize(("least", "count"), [(0, 1), (0.5, 1), (0.6, 0)])
def test_the_least_work_for_each_element_can_be_set(least, count):
    settings = {"partition.min_intensity": least}
    assert placement(graph("y = Relu(x)"), settings=settings)["partitions"] == count


def test_weights_stay_in_the_main_graph_and_the_functions_are_typed(tmp_path):
    source = graph(AROUND_SIN)
    tensors = list(source.graph.initializers.tensors())
    pipeline().run(source)
    assert all(a is b for a, b in zip(source.graph.initializers.tensors(), tensors, strict=True))
    passwright.save(source, tmp_path / "out.onnx")
    for function in onnx.load(tmp_path / "out.onnx").functions:
        types = {each.name: onnx.helper.printable_type(each.type) for each in function.value_info}
        assert {types[name] for name in (*function.input, *function.output)} == {
            "FLOAT, 4x8",
            "FLOAT, 8x8",
        }


@pytest.mark.parametrize("again", [pipeline, passwright.build_pipeline])
def test_a_later_run_writes_the_same_bytes(tmp_path, again):
    # Outside a partition, the default passes would make a Gemm of this.
    nodes = "a = MatMul(x, w)  b = Add(a, bias)  s = Sin(b)  y = MatMul(s, v)"
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    passwright.save(graph(nodes, bias=normal(8)), tmp_path / "in.onnx")
    passwright.optimize_file(tmp_path / "in.onnx", first, pipeline=pipeline())
    passwright.optimize_file(first, second, pipeline=again())
    assert len(onnx.load(first).functions) == 2
    assert first.read_bytes() == second.read_bytes()


def test_quantized_weights_go_where_they_are_used():
    nodes = "u = DequantizeLinear(q, scale)  a = MatMul(x, w)  s = Sin(a)  y = MatMul(s, u)"
    source = graph(nodes, q=(normal(8, 8) * 30).astype(np.int8), scale=np.float32(0.1))
    result = check_pass(pipeline(), source)
    assert partitions(result) == [["MatMul"], ["DequantizeLinear", "MatMul"]]


def test_a_value_that_is_to_be_kept_leaves_its_function():
    source = graph("a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, v)")
    pipeline(keep=["b"]).run(source)
    assert [value.name for value in source.graph[0].outputs] == ["b", "y"]


def test_an_output_that_is_also_read_inside_and_listed_twice():
    nodes = "y = MatMul(x, w)  z = MatMul(y, v)"
    result = check_pass(pipeline(), graph(nodes, "float[4,8] y, float[4,8] z, float[4,8] y"))
    assert partitions(result) == [["MatMul", "MatMul"]]


def test_branches_are_partitioned_and_what_they_read_comes_before_them():
    nodes = """
        a = MatMul(x, w)
        chosen = If(flag) <
            then_branch = yes () => (float[4,8] t) { t = MatMul(a, v) },
            else_branch = no () => (float[4,8] e) { e = Sin(a) }>
        y = MatMul(chosen, w)
    """
    source = graph(nodes, inputs="float[4,8] x, bool flag")
    result = check_pass(pipeline(), source)
    assert operators(result) == ["my_chip_0", "If", "my_chip_1"]
    assert [node.op_type for node in result.graph[1].attributes["then_branch"].value] == [
        "my_chip_2"
    ]
    reasons = [each["reason"] for each in placement(source)["cpu_nodes"]]
    assert reasons == ["my-chip does not run Sin", "control flow stays on the CPU"]


def test_the_models_own_functions_are_inlined_first():
    body = " ".join(f"t{n + 1} = {('Tanh', 'Sin')[n == 20]}(t{n})" for n in range(40))
    calls = " ".join(f"x{n + 1} = local.f(x{n})" for n in range(10))
    text = f"""
        g (float[4,8] x0) => (float[4,8] x10) {{ {calls} }}
        <domain: "local", opset_import: ["" : 18]> f (t0) => (t40) {{ {body} }}
    """
    found = placement(model(text, imports=', "local" : 1'))
    assert (found["partitions"], len(found["cpu_nodes"])) == (11, 10)


def test_dynamic_sizes_can_be_partitioned_if_the_device_takes_them():
    source = graph(AROUND_SIN, "float[N,8] y", "float[N,8] x")
    assert len(partitions(check_pass(pipeline(), source))) == 2
    assert 0.9 < placement(source)["device_share"] < 1


def test_a_device_for_fixed_sizes_asks_for_them():
    source = graph(AROUND_SIN, "float[N,8] y", "float[N,8] x")
    report = pipeline(is_static).run(source)
    assert report.details["placement"]["device_share"] == 0
    assert "--pin" in report.notes[-1]
    report = pipeline(is_static, pin={"N": 4}).run(source)
    assert report.details["placement"]["partitions"] == 2
    assert "--pin" not in report.notes[-1]


@pytest.mark.parametrize("options", [{}, {"opset": 13}])
def test_an_old_file_format_is_raised(options):
    text = f"g (float[4,8] x) => (float[4,8] y) {{ {AROUND_SIN} }}"
    original = proto(text, opset=11, ir_version=6, **WEIGHTS)
    result = check_pass(pipeline(**options), ir.from_proto(original))
    assert result.ir_version == 10
    assert_same(run(original, x=normal(4, 8)), run(result, x=normal(4, 8)))


def test_without_a_device_nothing_is_partitioned():
    source = graph(AROUND_SIN)
    report = passwright.build_pipeline(add="partition").run(source)
    assert not source.functions
    assert "no chosen target lists what it runs" in report.warnings[0]
