"""Small models for the tests of the NPU and of WebGPU, and running them in those providers."""

import numpy as np
import onnx_ir as ir

import passwright
from passwright._plugins.registry import catalog_of
from support import normal, proto, run


def named(model):
    """With names for its nodes, as exporters give."""
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"node_{index}"
    return model


def on_device(runtime, model, feed):
    """The outputs, and where the nodes ran."""
    chosen = catalog_of(passwright.default_registry()).runtime(runtime)
    with passwright.Session(ir.from_proto(model), chosen) as session:
        return list(session.run(feed).values()), session.placement


def error(expected, actual):
    """The largest relative L2 error of an output."""
    with np.errstate(all="ignore"):
        errors = [np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(expected, actual)]
    return np.nan_to_num(errors, nan=np.inf).max()


def error_on_device(runtime, original, result, feed):
    actual, placement = on_device(runtime, result, feed)
    return error(run(original, **feed), actual), placement


def transformer(sizes="B,S"):
    """One layer of an encoder, as exporters write it, with a mask for padding."""
    weights = {f"w{n}": normal(32, 32, seed=seed) / 5 for seed, n in enumerate("qkvo")}
    weights |= {f"b{n}": normal(32, seed=seed) / 4 for seed, n in enumerate("qkvo", 4)}
    return named(proto(
        f"""g (float[{sizes},32] x, int64[{sizes}] mask) => (float[{sizes},32] y)
        <int64[4] heads = {{0, 0, 2, 16}}, int64[3] merged = {{0, 0, 32}}, int64[2] axes = {{1, 2}},
         float root = {{4}}, float one = {{1}}, float lowest = {{-3.4028235e38}}> {{
            m0 = Unsqueeze(mask, axes)  m1 = Cast<to = 1>(m0)  m2 = Sub(one, m1)  m = Mul(m2, lowest)
            q0 = MatMul(x, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0,2,1,3]>(q2)
            k0 = MatMul(x, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, heads)  k = Transpose<perm=[0,2,3,1]>(k2)
            v0 = MatMul(x, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
            s0 = MatMul(q, k)  s1 = Div(s0, root)  s = Add(s1, m)  p = Softmax(s)  c0 = MatMul(p, v)
            c1 = Transpose<perm=[0,2,1,3]>(c0)  c = Reshape(c1, merged)
            o0 = MatMul(c, wo)  o = Add(o0, bo)  r = Add(o, x)  n = LayerNormalization(r, gamma, beta)
            u0 = MatMul(n, up)  u1 = Add(u0, bu)  u = Gelu(u1)  d = MatMul(u, down)
            t = Add(d, n)  y = LayerNormalization(t, gamma, beta) }}""",
        opset=20, gamma=1 + normal(32, seed=8) / 4, beta=normal(32, seed=9) / 4, **weights,
        up=normal(32, 64) / 5, bu=normal(64) / 4, down=normal(64, 32, seed=1) / 8,
    ))  # fmt: skip


def tokens(batch, length, padding=0, seed=0):
    mask = np.ones((batch, length), np.int64)
    mask[-1, length - padding :] = 0
    return {"x": normal(batch, length, 32, seed=seed), "mask": mask}
