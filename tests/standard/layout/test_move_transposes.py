import numpy as np
import onnx_ir as ir
import pytest

import passwright
from passwright import Trait
from passwright_standard.layout.move_transposes.min_cut import Link, fewest_to_move, most_to_move
from support import assert_same, normal, operators, proto, run

TO_LAST, TO_FIRST = "Transpose<perm = [0, 2, 3, 1]>", "Transpose<perm = [0, 3, 1, 2]>"


def moved(before, **options):
    """The result of the pass alone, which gives the same outputs and leaves a second run nothing."""
    after = passwright.optimize(before, passes=["move_transposes"], **options)
    assert passwright.verify(before, after)
    assert passwright.optimize(after, passes=["move_transposes"], **options) == after
    return after


def channels_last(y, call):
    """A layer as a converter frames it; `call` has a place for the input."""
    x = call.partition("(")[2].rstrip(")").split(",")[0]
    return f"{y}_in = {TO_FIRST}({x})  {y}_out = {call.replace(f'({x}', f'({y}_in')}  {y} = {TO_LAST}({y}_out)"


def test_a_residual_network_with_squeeze_excite_keeps_only_the_transpose_of_its_input():
    blocks = [
        f"""{channels_last(f"c{i}", f"Conv(x{i}, w)")}
        {channels_last(f"p{i}", f"GlobalAveragePool(c{i})")}
        {channels_last(f"e{i}", f"Conv(p{i}, w)")}
        g{i} = Sigmoid(e{i})  m{i} = Mul(c{i}, g{i})  s{i} = Add(m{i}, x{i})  x{i + 1} = Relu(s{i})"""
        for i in range(40)
    ]
    head = f"{channels_last('pooled', 'GlobalAveragePool(x40)')}  y = Flatten(pooled)"
    text = f"g (float[N,5,6,4] x0) => (float[N,4] y) {{ {' '.join(blocks)} {head} }}"
    after = moved(proto(text, w=normal(4, 4, 1, 1) / 8))
    assert operators(after).count("Transpose") == 1
    assert operators(after)[0] == "Transpose"


def test_no_transpose_is_left_between_a_quantized_layer_and_its_q_or_dq():
    def rounded(y, x):
        return f"{y}_q = QuantizeLinear({x}, k)  {y} = DequantizeLinear({y}_q, k)"

    text = f"""g (float[1,5,6,4] x) => (float[1,5,6,4] y) <float k = {{0.05}}> {{
        {rounded("a", "x")}  {channels_last("b", "Conv(a, w)")}  {rounded("c", "b")}
        d = Add(a, c)  {rounded("e", "d")}  {channels_last("f", "Conv(e, w)")}  {rounded("y", "f")}
    }}"""
    pair = ["QuantizeLinear", "DequantizeLinear"]
    expected = ["Transpose", *pair, "Conv", *pair, "Add", *pair, "Conv", *pair, "Transpose"]
    assert operators(moved(proto(text, w=normal(4, 4, 1, 1)))) == expected


def test_a_large_constant_is_not_stored_in_two_orders():
    text = """g (float[40,50] x, float[50,40] z) => (float[40,50] y, float[50,40] other)
    { a = Transpose(x)  b = Add(a, w)  y = Transpose(b)  other = Mul(z, %s) }"""
    shared, alone = (proto(text % name, w=normal(50, 40)) for name in "wz")
    assert operators(moved(shared)) == operators(shared)
    assert operators(moved(alone)) == ["Add", "Mul"]


def test_a_kept_value_keeps_its_name_and_layout():
    text = f"g (float[1,2,3,4] x) => (float[1,2,3,4] y) {{ a = {TO_LAST}(x)  b = Relu(a)  y = {TO_FIRST}(b) }}"
    before = proto(text)
    after = passwright.optimize(before, keep=["b"])
    assert operators(after) == ["Relu", "Transpose"]
    x = normal(1, 2, 3, 4)
    after.graph.output.add(name="b")
    assert_same([np.maximum(x, 0).transpose(0, 2, 3, 1)], run(after, x=x)[1:])


def test_moved_nodes_keep_their_names_and_metadata():
    text = f"""g (float[1,2,3,4] x) => (float[1,2,3,4] y)
    {{ a = {TO_LAST}(x)  [first] b = Relu(a)  [second] c = Exp(b)  y = {TO_FIRST}(c) }}"""
    before = proto(text)
    before.graph.node[1].metadata_props.add(key="layer", value="stem")
    first, second = moved(before).graph.node
    assert (first.name, second.name) == ("first", "second")
    assert [entry.value for entry in first.metadata_props] == ["stem"]


def test_transposes_cancel_inside_a_branch():
    text = f"""g (bool c, float[1,2,3,4] x) => (float[1,2,3,4] y) {{ y = If(c) <
        then_branch = t () => (float[1,2,3,4] r) {{ a = {TO_LAST}(x)  b = Relu(a)  r = {TO_FIRST}(b) }},
        else_branch = e () => (float[1,2,3,4] s) {{ s = Neg(x) }}> }}"""
    [node] = moved(proto(text)).graph.node
    assert [each.op_type for each in node.attribute[0].g.node] == ["Relu"]


@pytest.mark.parametrize(
    ("traits", "expected"),
    [(Trait.ELEMENTWISE, ["Gate"]), (Trait(0), ["Transpose", "Gate", "Transpose"])],
)
def test_a_pack_teaches_its_operator_by_a_trait(traits, expected):
    @passwright.operator("acme", traits=traits)
    def Gate(op, x, gate):
        return op.Mul(x, op.Sigmoid(gate))

    class Lower(passwright.Pass, name="lower"):
        def run(self, model, context):
            [node] = [each for each in model.graph if each.op_type == "Mul"]
            context.rewrite(node, lambda op: op.call(Gate, *node.inputs))
            return 1 + context.run("move_transposes")

    text = f"g (float[1,2,3,4] x) => (float[1,2,3,4] y) {{ a = {TO_LAST}(x)  b = Mul(a, k)  y = {TO_FIRST}(b) }}"
    model = ir.from_proto(proto(text, k=normal(2)))
    passwright.Pipeline([Lower()]).run(model)
    assert operators(model) == expected


@pytest.mark.parametrize("seed", range(30))
def test_the_cut_is_as_cheap_as_any(seed):
    rng = np.random.default_rng(seed)
    nodes = [ir.Node("", "Relu", []) for _ in range(7)]
    links = [
        Link([nodes[i] for i in rng.choice(7, 2)], int(rng.integers(1, 9)), *rng.random(2) < 0.3)
        for _ in range(10)
    ]

    def cost(chosen):
        return sum(link.weight for link in links if link.is_cut(chosen))

    least = min(cost({n for i, n in enumerate(nodes) if bits >> i & 1}) for bits in range(128))
    assert cost(fewest_to_move(links)) == cost(most_to_move(links)) == least
    assert fewest_to_move(links) <= most_to_move(links)
