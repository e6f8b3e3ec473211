"""Small transformer blocks, spelt as exporters spell them, with feeds that pad on either side."""

import dataclasses

import numpy as np
import onnx
import onnx_ir as ir

import passwright
from support import assert_same, normal, proto, session

HIDDEN = 16
MINIMUM = np.finfo(np.float32).min

_VISIBLE = """
    present = Cast<to=9>(mask)  columns = Unsqueeze(present, middle)
    rows = Unsqueeze(positions, last)  causal = LessOrEqual(all_positions, rows)
    visible = And(causal, columns)
"""
_GUARD = "p = Softmax(masked)  nan = IsNaN(p)  weights = Where(nan, zero, p)"
_PADDING = """
    floats = Cast<to=1>(mask)  wide = Unsqueeze(floats, middle)  absent = Sub(one, wide)
    padding = Mul(absent, minimum)
"""
_PLAIN = "weights = Softmax(masked)"

# Each turns `scores` into `weights`.
MASKS = {
    "none": "weights = Softmax(scores)",
    "padding": f"{_PADDING} masked = Add(scores, padding) {_PLAIN}",
    "minimum": f"{_VISIBLE} m = Where(visible, zero, minimum)  masked = Add(scores, m) {_GUARD}",
    "guarded": f"{_VISIBLE} m = Where(visible, zero, infinite)  masked = Add(m, scores) {_GUARD}",
    "unguarded": f"{_VISIBLE} m = Where(visible, zero, infinite)  masked = Add(scores, m) {_PLAIN}",
    "filled": f"{_VISIBLE} hidden = Not(visible)  masked = Where(hidden, minimum, scores) {_PLAIN}",
    # Where both apply, the two minimums add up to -inf.
    "filled and padded": f"""{_PADDING}
        rows = Unsqueeze(positions, last)  causal = LessOrEqual(all_positions, rows)
        filled = Where(causal, scores, minimum)  masked = Add(filled, padding) {_PLAIN}""",
    "guarded for each head": f"""{_VISIBLE}
        distance = Cast<to=1>(all_positions)  bias = Mul(slopes, distance)
        biased = Add(scores, bias)  masked = Where(visible, biased, infinite) {_GUARD}""",
}


@dataclasses.dataclass
class Block:
    """One attention layer on `x`, with `mask` telling tokens from padding."""

    mask: str = "minimum"
    heads: int = 4
    shared: int = 4
    size: int = 8
    rotated: int = 0
    own_positions: bool = False  # one row of angles for each sequence of the batch
    cache: bool = False
    biased: bool = True
    opset: int = 18

    def proto(self):
        inputs = ["float[B,S,16] x", f"int64[B,{'T' if self.cache else 'S'}] mask"]
        outputs = [f"float[B,S,{self.heads * self.size}] y"]
        for name in "kv" if self.cache else "":
            inputs.append(f"float[B,{self.shared},P,{self.size}] past_{name}")
            outputs.append(f"float[B,{self.shared},T,{self.size}] all_{name}")
        body = f"""
            {self._positions()} {self._angles()}
            {self._heads("q", self.heads)} {self._heads("k", self.shared)}
            {self._heads("v", self.shared)}
            turned = Transpose<perm=[0,1,3,2]>(k)  product = MatMul(q, turned)
            scores = Div(product, root)  {MASKS[self.mask]}
            mixed = MatMul(weights, v)  back = Transpose<perm=[0,2,1,3]>(mixed)
            y = Reshape(back, joined)
        """
        graph = f"block ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
        return proto(graph, self.opset, **self._constants())

    def _positions(self):
        past = "past_sizes = Shape(past_k)  start = Gather(past_sizes, i2)"
        return f"""
            sizes = Shape(x)  length = Gather(sizes, i1)
            {past if self.cache else "start = Identity(i0)"}  total = Add(start, length)
            steps = Range(i0, length, i1)  positions = Add(steps, start)
            all_positions = Range(i0, total, i1)
        """

    def _angles(self):
        ids = "ids = CumSum(mask, i1)" if self.own_positions else "ids = Unsqueeze(positions, l0)"
        return (
            bool(self.rotated)
            * f"""
            {ids}  times = Cast<to=1>(ids)  column = Unsqueeze(times, last)
            angles = Mul(column, frequencies)  doubled = Concat<axis=-1>(angles, angles)
            c = Cos(doubled)  s = Sin(doubled)  cos = Unsqueeze(c, l1)  sin = Unsqueeze(s, l1)
        """
        )

    def _heads(self, name, count):
        steps = [f"MatMul(x, w{name})", *[f"Add($, b{name})"] * self.biased]
        steps += [f"Reshape($, heads{count})", "Transpose<perm=[0,2,1,3]>($)"]
        text = "".join(
            f" {name}{i + 1} = {step.replace('$', f'{name}{i}')}" for i, step in enumerate(steps)
        )
        last = f"{name}{len(steps)}"
        if self.rotated and name != "v":
            text += """
                @r = Slice($, l0, rotated, last)  @rest = Slice($, rotated, end, last)
                @a = Slice(@r, l0, half, last)  @b = Slice(@r, half, end, last)  @n = Neg(@b)
                @swapped = Concat<axis=-1>(@n, @a)  @c = Mul(@r, cos)  @s = Mul(@swapped, sin)
                @sum = Add(@c, @s)  @rotary = Concat<axis=-1>(@sum, @rest)
            """.replace("$", last)
            last = "@rotary"
        if self.cache and name != "q":
            text += f" all_{name} = Concat<axis=2>(past_{name}, {last})"
            last = f"all_{name}"
        if count < self.heads:
            text += f"""
                @u = Unsqueeze({last}, l2)  @e = Expand(@u, repeats)  @all = Reshape(@e, regrouped)
            """
            last = "@all"
        return f"{text} {name} = Identity({last})".replace("@", f"{name}_")

    def _constants(self):
        counts = {"q": self.heads, "k": self.shared, "v": self.shared}
        integers = {
            "i0": 0, "i1": 1, "i2": 2, "l0": [0], "l1": [1], "l2": [2], "last": [-1],
            "middle": [1, 2], "end": [2**62], "rotated": [self.rotated],
            "half": [self.rotated // 2], "joined": [0, 0, -1],
            "repeats": [1, 1, self.heads // self.shared, 1, 1],
            "regrouped": [0, self.heads, -1, self.size],
            **{f"heads{n}": [0, 0, n, self.size] for n in counts.values()},
        }  # fmt: skip
        floats = {
            "zero": 0, "one": 1, "minimum": MINIMUM, "infinite": -np.inf, "root": self.size**0.5,
            "frequencies": 0.5 ** np.arange(self.rotated // 2), "slopes": normal(self.heads, 1, 1),
        }  # fmt: skip
        for seed, (name, count) in enumerate(counts.items()):
            floats[f"w{name}"] = normal(HIDDEN, count * self.size, seed=seed) / 3
            floats[f"b{name}"] = normal(count * self.size, seed=seed + 3)
        return {
            **{name: np.array(value, np.int64) for name, value in integers.items()},
            **{name: np.array(value, np.float32) for name, value in floats.items()},
        }

    def feed(self, batch, length, past=0):
        feed = {"x": normal(batch, length, HIDDEN), "mask": padded(batch, past + length)}
        for seed, name in enumerate("kv" if self.cache else ""):
            feed[f"past_{name}"] = normal(batch, self.shared, past, self.size, seed=seed)
        return feed

    def feeds(self):
        sizes = [(4, 7), (1, 5), (2, 1), *[(4, 1, 6), (3, 2, 5), (1, 1, 1)] * self.cache]
        return [self.feed(*each) for each in sizes]


def padded(batch, length):
    """Rows that are whole, padded on the left, masked entirely, and padded on the right."""
    mask = np.ones((batch, length), np.int64)
    mask[1:2, : length // 2] = 0
    mask[2:3] = 0
    mask[3:4, length // 2 :] = 0
    return mask


def optimized(original, feeds, **choices):
    """The result, once it is known to be valid, equal on `feeds`, and left alone by a second run."""
    pipeline = passwright.build_pipeline(**choices)

    def once(source):
        model = ir.from_proto(onnx.load_from_string(source.SerializeToString()))
        pipeline.run(model)
        return ir.to_proto(model)

    result = once(original)
    onnx.checker.check_model(result, full_check=True)
    before, after = session(original), session(result)
    for feed in feeds:
        assert_same(before.run(None, feed), after.run(None, feed))
    assert once(result) == result
    return result
