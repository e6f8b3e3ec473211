"""Small networks with samples, and the error of a result as onnxruntime finds it."""

import numpy as np
import onnxruntime

import passwright
from support import normal, proto


def matrix(depth, width, seed=0):
    return normal(depth, width, seed=seed) / np.float32(np.sqrt(depth))


def feeds(*shape, count=9, start=100):
    return [{"x": normal(*shape, seed=start + index)} for index in range(count)]


def mlp(size=64, **options):
    """Its nodes have names, and its result is `y`."""
    return proto(
        f"""g (float[N,{size}] x) => (float[N,{size}] y) {{
            [first] a = MatMul(x, w1)  b = Add(a, b1)  c = Relu(b)
            [second] d = MatMul(c, w2)  y = Tanh(d) }}""",
        w1=matrix(size, size), b1=normal(size) / 4, w2=matrix(size, size, 1), **options,
    )  # fmt: skip


def encoder():
    """An embedding table, attention, a feed-forward layer, and logits from the table again."""
    return proto(
        """g (int64[B,S] ids) => (float[B,S,96] y)
        <int64[4] heads = {0, 0, 2, 32}, int64[3] merged = {0, 0, 64}, float scale = {0.17678}> {
            e = Gather(words, ids)  h = LayerNormalization(e, gamma, beta)
            [query] q0 = MatMul(h, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0,2,1,3]>(q2)
            k0 = MatMul(h, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, heads)  k = Transpose<perm=[0,2,3,1]>(k2)
            v0 = MatMul(h, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
            s0 = MatMul(q, k)  s = Mul(s0, scale)  p = Softmax(s)  c0 = MatMul(p, v)
            c1 = Transpose<perm=[0,2,1,3]>(c0)  c = Reshape(c1, merged)
            o0 = MatMul(c, wo)  o = Add(o0, bo)  r = Add(o, e)  n = LayerNormalization(r, gamma, beta)
            u0 = MatMul(n, up)  u1 = Add(u0, bu)  u = Gelu(u1)
            d = MatMul(u, down)  t = Add(d, r)  tied = Transpose(words)  y = MatMul(t, tied) }""",
        opset=20, words=normal(96, 64), gamma=1 + normal(64, seed=1) / 4, beta=normal(64, seed=2) / 4,
        **{f"w{name}": matrix(64, 64, seed) for seed, name in enumerate("qkvo", 3)},
        **{f"b{name}": normal(64, seed=seed) / 4 for seed, name in enumerate("qkvo", 7)},
        up=matrix(64, 128), bu=normal(128) / 4, down=matrix(128, 64, 1),
    )  # fmt: skip


def tokens(count=9, start=0):
    """Of several batch sizes and lengths."""
    rngs = [np.random.default_rng(start + index) for index in range(count)]
    return [{"ids": rng.integers(0, 96, (1 + i % 2, 16 + i))} for i, rng in enumerate(rngs)]


def convnet():
    """A stem with a pool, a residual block with uneven channels, and a classifier."""
    uneven = np.geomspace(0.05, 20, 32, dtype=np.float32).reshape(-1, 1, 1, 1)
    return proto(
        """g (float[1,8,16,16] x) => (float[1,40] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
            c = Conv<pads=[1,1,1,1]>(p, w2)  d = Relu(c)
            e = Conv(d, w3, b3)  f = Add(e, p)  g = Relu(f)
            m = GlobalAveragePool(g)  flat = Flatten(m)  y = Gemm<transB=1>(flat, fc) }""",
        w1=normal(32, 8, 3, 3) / 8, b1=normal(32), w2=normal(32, 32, 3, 3) / 17 * uneven,
        w3=normal(32, 32, 1, 1) / 6 / uneven.reshape(1, -1, 1, 1), b3=normal(32, seed=1), fc=normal(40, 32),
    )  # fmt: skip


def quantized(model, samples, folder, target="int8", options=None, **settings):
    """The result's path, and the report. Times are estimated, so that every machine chooses alike."""
    source, result = folder / "float.onnx", folder / "result.onnx"
    source.write_bytes(model.SerializeToString())
    settings = {"max_error": 0.05, "timed": False} | settings
    named = {f"quantize.settings.{name}": value for name, value in settings.items()}
    report = passwright.optimize_file(
        source, result, target=target, samples=samples, settings=named, **options or {}
    )
    return result, report


def recipes(report):
    return {step["name"]: step["recipe"] for step in report.details["quantization"]["layers"]}


def errors(model, result, samples):
    """The relative L2 error of each output, with onnxruntime's own optimizations on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sources = model.SerializeToString(), str(result)
    pair = [onnxruntime.InferenceSession(source, options) for source in sources]
    expected, actual = (
        [np.concatenate(each, None) for each in zip(*(side.run(None, feed) for feed in samples))]
        for side in pair
    )
    return [np.linalg.norm(a - e) / np.linalg.norm(e) for e, a in zip(expected, actual)]
