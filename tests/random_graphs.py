"""Random graphs out of the rules' patterns and their near misses."""

import contextlib
import itertools
import math

import numpy as np
import onnx
from onnx import helper

from support import session

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
BIG = 2**63 - 1
# The opset from which these take as inputs what were attributes.
MOVED = {
    "Squeeze": 13,
    "Unsqueeze": 13,
    "Split": 13,
    "ReduceSum": 13,
    "ReduceMean": 18,
    "ReduceMax": 18,
}
MOVED |= {"Slice": 10, "Pad": 11, "Clip": 11}
SETTINGS = {"Split": ["split"], "Slice": ["starts", "ends", "axes", "steps"]}
SETTINGS |= {"Pad": ["pads", "value"], "Clip": ["min", "max"]}


class RandomGraph:
    """Grows a graph one motif at a time, and keeps the motifs that onnxruntime accepts."""

    ranks = (1, 4)

    def __init__(self, rng):
        self.rng = rng
        self.opset = self.pick([9, 11, 12, 13, 14, 17, 18, 20, 23])
        self.nodes, self.constants, self.serial = [], [], itertools.count()
        self.sizes = {"N": self.pick([2, 3, 4]), "M": self.pick([1, 2, 4, 6])}
        self.inputs = {
            name: [self.pick(["N", "M", "N", 1, 2, 3, 4]) for _ in range(rng.randint(*self.ranks))]
            for name in "xz"
        }
        self.feed = self.feed_for(self.sizes)
        self.shapes = {name: array.shape for name, array in self.feed.items()}
        for motif in self.plan():
            self.grow(motif)
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [
            n for n in self.shapes if n not in "xz" and (n not in read or rng.random() < 0.1)
        ]

    def plan(self):
        """The motifs to try, in order."""
        motifs = [getattr(self, name) for name in dir(self) if name.startswith("motif_")]
        favourites = self.rng.sample(motifs, self.rng.randint(2, 7))
        return [self.pick(favourites) for _ in range(9)]

    def pick(self, options):
        return self.rng.choice(list(options))

    def feed_for(self, sizes):
        rng = np.random.default_rng(0)
        return {
            name: rng.standard_normal([sizes.get(d, d) for d in shape]).astype(np.float32)
            for name, shape in self.inputs.items()
        }

    def feeds(self):
        n, m = self.sizes.values()
        pairs = [(n, m), (1, m), (n, 1), (1, 1), (0, m), (n, 0), (0, 0), (0, 1), (5, 5), (2 * n, 7)]
        return [self.feed_for({"N": a, "M": b}) for a, b in pairs]

    def model(self, outputs=None):
        inputs = [
            helper.make_tensor_value_info(n, FLOAT, shape) for n, shape in self.inputs.items()
        ]
        results = [
            helper.make_tensor_value_info(
                n, FLOAT, [None] * len(self.shapes[n]) if n in self.shapes else None
            )
            for n in outputs or self.outputs
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.constants)
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        )

    def grow(self, motif):
        counts = len(self.nodes), len(self.constants)
        x = list(self.shapes)[-1] if self.rng.random() < 0.75 else self.pick(self.shapes)
        with contextlib.suppress(Exception):
            y = motif(x, self.shapes[x])
            [array] = session(self.model([y])).run(None, self.feed)
            if array.size <= 5000 and array.ndim <= 5 and np.abs(array).max(initial=0) < 1e3:
                self.shapes[y] = array.shape
                try:
                    onnx.checker.check_model(self.model([y]), full_check=True)
                    return
                except Exception:
                    del self.shapes[y]
        del self.nodes[counts[0] :], self.constants[counts[1] :]

    def const(self, data, dtype=None):
        array = np.asarray(data)
        name = f"c{len(self.constants)}"
        is_float = array.dtype.kind == "f" and (array.size or array.ndim > 1)
        array = array.astype(dtype or (np.float32 if is_float else np.int64))
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape):
        return np.random.default_rng(self.rng.randrange(1000)).uniform(-1.5, 1.5, shape)

    def op(self, op_type, *inputs, outputs=1, **attrs):
        if self.opset < MOVED.get(op_type, 0):
            attrs |= dict(zip(SETTINGS.get(op_type, ["axes"]), inputs[1:]))
            inputs = inputs[:1]
        names = ["" if i is None else i if isinstance(i, str) else self.const(i) for i in inputs]
        results = [f"v{next(self.serial)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attrs))
        return results[0] if outputs == 1 else results

    def either(self, op_type, a, b):
        return self.op(op_type, *self.pick([(a, b), (a, b), (b, a)]))

    def axis(self, shape, extra=0):
        return self.rng.randrange(-len(shape) - extra if self.opset > 10 else 0, len(shape) + extra)

    def operand(self, shape):
        """A constant that broadcasts against `shape`, or widens it."""
        sizes = [self.pick([1, 1, n]) for n in (2, *shape)][self.rng.randint(0, len(shape) + 1) :]
        fill = self.pick([None, None, 0.0, 1.0])
        return self.weights(*sizes) if fill is None else np.full(sizes, fill)

    def size_of(self, x, axis):
        if self.opset >= 15 and self.rng.random() < 0.3:
            return self.op("Shape", x, start=axis, end=axis + 1)
        if self.rng.random() < 0.3:
            return self.op("Slice", self.op("Shape", x), [axis], [axis + 1])
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), axis), [0])

    def size_like(self, size):
        """A computed size that happens to be `size` for the first feed."""
        found = [
            (n, a) for n, shape in self.shapes.items() for a, d in enumerate(shape) if d == size
        ]
        return self.size_of(*self.pick(found)) if found and self.rng.random() < 0.7 else [size]

    def motif_unary(self, x, shape):
        return self.op(
            self.pick(["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Identity", "Dropout"]), x
        )

    def motif_constant_arithmetic(self, x, shape):
        op = self.pick(["Add", "Sub", "Mul", "Mul", "Div", "Min", "Max"])
        c = self.operand(shape)
        return (
            self.op(op, x, np.where(np.abs(c) < 0.3, 0.5, c))
            if op == "Div"
            else self.either(op, x, c)
        )

    def motif_binary(self, x, shape):
        return self.either(self.pick(["Add", "Sub", "Mul", "Max"]), x, self.pick(self.shapes))

    def motif_clip(self, x, shape):
        return self.op(
            "Clip", x, *(self.pick([-1.0, 0.0, 0.5, 2.0]) for _ in range(self.rng.randint(1, 2)))
        )

    def motif_transpose(self, x, shape):
        perm = self.rng.sample(range(len(shape)), len(shape))
        return self.op("Transpose", x, **self.pick([{"perm": perm}] * 4 + [{}]))

    def motif_view(self, x, shape):
        op = self.pick(["Flatten", "Squeeze", "Unsqueeze"])
        if op == "Flatten":
            return self.op(op, x, axis=self.axis(shape))
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        return self.op(op, x, [self.pick(ones) if op == "Squeeze" else self.axis(shape, 1)])

    def regrouped(self, shape):
        sizes, cut = list(shape), self.rng.randrange(len(shape))
        if self.rng.random() < 0.5:
            sizes[cut : cut + 2] = [math.prod(sizes[cut : cut + 2])]
        else:
            factor = self.pick(f for f in (1, 2, 3, 4) if sizes[cut] % f == 0)
            sizes[cut : cut + 1] = [factor, sizes[cut] // factor]
        return self.pick([sizes, sizes, list(shape), self.rng.sample(sizes, len(sizes))])

    def reshape(self, x, shape, sizes):
        literal = (
            {"allowzero": 1} if self.opset >= 14 and all(sizes) and self.rng.random() < 0.3 else {}
        )
        parts = [
            [0]
            if not literal and shape[i : i + 1] == (n,) and self.rng.random() < 0.3
            else self.size_like(n)
            for i, n in enumerate(sizes)
        ]
        if self.rng.random() < 0.5:
            parts[self.rng.randrange(len(parts))] = [-1]
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0), **literal)

    def motif_reshape(self, x, shape):
        return self.reshape(x, shape, self.regrouped(shape))

    def motif_merge_transpose_split(self, x, shape):
        merged = self.reshape(x, shape, [math.prod(shape[:-2]), *shape[-2:]])
        turned = self.op(
            "Transpose", merged, perm=self.pick([[0, 2, 1]] * 3 + [[1, 0, 2], [2, 0, 1]])
        )
        return self.reshape(turned, (), [*shape[:-2], shape[-1], shape[-2]])

    def motif_expand(self, x, shape):
        other = self.pick(self.shapes)
        target = self.op(
            "Concat", *(self.size_like(self.pick([n, n, 1, 2])) for n in shape), axis=0
        )
        y = self.op("Expand", x, self.pick([target, self.op("Shape", other)]))
        return self.pick([y, self.either("Add", y, other)])

    def motif_filled(self, x, shape):
        value = helper.make_tensor("", FLOAT, [1], [self.pick([0, 1, 2])])
        filled = self.op("ConstantOfShape", self.op("Shape", self.pick(self.shapes)), value=value)
        return self.either(self.pick(["Add", "Mul"]), x, filled)

    def motif_slice(self, x, shape):
        start, end = (
            self.pick([0, 0, 1, -1, -2, -9, 9]),
            self.pick([BIG, BIG, 1, 2, 3, -1, 9, -BIG]),
        )
        if self.opset < 10:
            return self.op("Slice", x, [start], [end], [self.axis(shape)])
        bound = self.pick([[end], [end], self.size_like(self.pick(shape))])
        # onnxruntime's kernel and its own inference disagree on a reverse Slice that ends at BIG.
        step = self.pick([1, 1, 1, 2, 1 if end == BIG else -1])
        return self.op("Slice", x, [start], bound, [self.axis(shape)], [step])

    def motif_halves(self, x, shape):
        axis, cut = self.axis(shape), self.pick([1, 2])
        a, b = (
            self.op("Slice", x, [0], [cut], [axis]),
            self.op("Slice", x, [self.pick([cut, 1])], [BIG], [axis]),
        )
        return self.op("Concat", self.pick([b, self.op("Neg", b)]), a, axis=axis)

    def motif_split(self, x, shape):
        axis = self.axis(shape)
        parts = self.op("Split", x, [1, shape[axis] - 1], axis=axis, outputs=2)
        return self.pick([parts[0], self.op("Concat", *parts[:: self.pick([1, -1])], axis=axis)])

    def motif_concat(self, x, shape):
        # onnxruntime fills the result with garbage if an empty input has other sizes.
        others = [self.pick([x, self.op("Neg", x)]) for _ in range(self.rng.randint(0, 2))]
        return self.op("Concat", x, *others, axis=self.axis(shape))

    def motif_gather(self, x, shape):
        return self.op("Gather", x, self.pick([0, -1, [0], [0, 1], [1, 0]]), axis=self.axis(shape))

    def motif_reduce(self, x, shape):
        op, axes = self.pick(["ReduceSum", "ReduceMean", "ReduceMax"]), [self.axis(shape)]
        y = self.op(op, x, axes, keepdims=self.pick([0, 1]))
        return self.pick([y, self.op("Unsqueeze", y, self.pick([axes, [0]]))])

    def motif_matmul(self, x, shape):
        width = self.pick([1, 2, 3])
        y = self.op("MatMul", x, self.weights(shape[-1], width))
        return self.pick([y, self.either("Add", y, self.operand((*shape[:-1], width)))])

    def motif_product(self, x, shape):
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        return self.op("MatMul", x, self.op("Mul", self.op("Transpose", x, perm=perm), 0.5))

    def motif_gemm(self, x, shape):
        rows, turned = self.op("Reshape", x, [-1, shape[-1]]), self.pick([0, 1])
        w = self.weights(*[shape[-1], 3][:: -1 if turned else 1])
        scales = self.pick([{}, {}, {"alpha": 0.5, "beta": 2.0}])
        y = self.op("Gemm", rows, w, self.weights(3), transB=turned, **scales)
        return self.pick([y, self.reshape(y, (), [*shape[:-1], 3])])

    def padded(self, x, shape):
        pads = [
            0 if i % len(shape) < 2 else self.pick([0, 1, 1, -1]) for i in range(2 * len(shape))
        ]
        return self.op("Pad", x, pads, *self.pick([[], [], [0.0], [1.0]]))

    def window(self, shape):
        count = len(shape) - 2
        attrs = {
            "strides": [self.pick([1, 1, 2])] * count,
            "kernel_shape": [self.pick([1, 2, 3])] * count,
        }
        return attrs | self.pick(
            [{}, {"pads": [self.pick([0, 1])] * 2 * count}, {"auto_pad": "SAME_UPPER"}]
        )

    def motif_conv(self, x, shape):
        op, group, attrs = (
            self.pick(["Conv", "Conv", "ConvTranspose"]),
            self.pick([1, shape[1]]),
            self.window(shape),
        )
        channels = (2 * group, shape[1] // group) if op == "Conv" else (shape[1], 2)
        bias = self.pick([[], [self.weights(2 * group)]])
        x = self.pick([x, x, self.padded(x, shape), self.op("Add", self.op("Mul", x, 0.7), 0.3)])
        y = self.op(
            op, x, self.weights(*channels, *attrs["kernel_shape"]), *bias, group=group, **attrs
        )
        c = self.weights(self.pick([1, 2 * group]), *[1] * self.pick([len(shape) - 2] * 3 + [0]))
        return self.pick(
            [
                y,
                self.motif_batch_norm(y, (0, 2 * group)),
                self.either(self.pick(["Add", "Mul", "Sub"]), y, c),
            ]
        )

    def motif_batch_norm(self, x, shape):
        scale, bias, mean, root = self.weights(4, shape[1])
        return self.op("BatchNormalization", x, scale, bias, mean, root**2 + 0.5, epsilon=0.1)

    def motif_pool(self, x, shape):
        attrs = self.window(shape) | self.pick([{}, {}, {"ceil_mode": 1}])
        op = self.pick(["MaxPool", "AveragePool"])
        attrs |= {"count_include_pad": self.pick([0, 1])} if op == "AveragePool" else {}
        return self.op(
            op,
            self.pick([x, self.padded(x, shape), self.padded(self.op("Relu", x), shape)]),
            **attrs,
        )

    def motif_cast(self, x, shape):
        return self.op(
            "Cast", self.op("Cast", x, to=self.pick([FLOAT, onnx.TensorProto.DOUBLE])), to=FLOAT
        )

    def motif_hard_swish(self, x, shape):
        gate = self.op("Clip", self.either("Add", x, self.pick([3.0, 3.0, [[3.0]], 2.0])), 0.0, 6.0)
        return self.op(
            "Div", self.pick([gate, self.either("Mul", x, gate)]), self.pick([6.0, 6.0, 5.0])
        )

    def motif_gelu(self, x, shape):
        gate = self.either(
            "Add", self.op("Erf", self.op("Div", x, self.pick([2**0.5, 2**0.5, 1.4]))), 1.0
        )
        return self.either("Mul", self.either("Mul", x, gate), 0.5)

    def motif_norm(self, x, shape):
        axes = [self.pick([-1, -1, 0]) % len(shape)]
        x = self.pick([x, self.op("Sub", x, self.op("ReduceMean", x, axes))])
        spread = self.op("Add", self.op("ReduceMean", self.op("Pow", x, 2.0), axes), 0.1)
        y = self.op("Div", x, self.op("Sqrt", spread))
        return self.pick(
            [y, self.either("Add", self.either("Mul", y, self.operand(shape)), self.operand(shape))]
        )

    def motif_softmax(self, x, shape):
        axes = [self.axis(shape)]
        e = self.op("Exp", self.op("Sub", x, self.op("ReduceMax", x, axes)))
        spelt = self.op("Div", e, self.op("ReduceSum", e, self.pick([axes, [0]])))
        return self.pick(
            [spelt, self.op("Log", self.op("Softmax", self.op("Tanh", x), axis=axes[0]))]
        )

    def motif_pad(self, x, shape):
        mode = self.pick(["constant", "constant", "edge"])
        if self.opset >= 18 and self.rng.random() < 0.5:
            return self.op("Pad", x, [1, 2], None, [self.axis(shape)], mode=mode)
        return self.op("Pad", x, [self.pick([0, 0, 1]) for _ in shape * 2], mode=mode)

    def motif_resize(self, x, shape):
        axes = self.pick([(2, 3), (1, 2)])
        scales = [self.pick([2.0, 3.0]) if axis in axes else 1.0 for axis in range(len(shape))]
        mode = self.pick(["nearest", "linear"])
        if self.opset < 10:
            return self.op("Upsample", x, scales, mode=mode)
        nothing = self.const([], np.float32) if self.opset < 13 else None
        if self.rng.random() < 0.5:
            return self.op("Resize", x, nothing, scales, mode=mode)
        sizes = self.op("Mul", self.op("Shape", x), [int(scale) for scale in scales])
        return self.op("Resize", x, nothing, nothing, sizes, mode=mode)

    def motif_tile(self, x, shape):
        return self.op("Tile", x, [self.pick([1, 1, 2]) for _ in shape])

    def motif_along_axis(self, x, shape):
        op = self.pick(["Softmax", "LogSoftmax", "LayerNormalization", "ArgMax"])
        axis = self.pick([self.axis(shape), len(shape) - 1])
        if op == "ArgMax":
            return self.op("Cast", self.op(op, x, axis=axis, keepdims=self.pick([0, 1])), to=FLOAT)
        if op == "LayerNormalization":
            return self.op(op, x, self.weights(*shape[axis:]), axis=axis, epsilon=0.1)
        return self.op(op, x, axis=axis)

    def motif_quantize(self, x, shape):
        """Rounds `x`, or a constant that is added to it, per tensor or per axis."""
        if self.rng.random() < 0.3:
            return self.op("Add", x, self.quantized(self.weights(shape[-1]), shape[-1:]))
        return self.quantized(x, shape)

    def quantized(self, x, shape):
        axis = self.axis(shape)
        sizes, attrs = self.pick([((), {}), ((shape[axis],), {"axis": axis})])
        settings = np.abs(self.weights(*sizes)) / 8 + 0.02, self.const(np.full(sizes, 3), np.int8)
        codes = self.op("QuantizeLinear", x, *settings, **attrs)
        return self.op("DequantizeLinear", codes, *settings, **attrs)

    def computed_size(self):
        x = self.pick(name for name, shape in self.shapes.items() if shape)
        size = self.size_of(x, self.rng.randrange(len(self.shapes[x])))
        for _ in range(self.rng.randint(0, 3)):
            op = self.pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            other = (
                [self.pick([1, 2, 3, -2])]
                if op in ("Div", "Mod")
                else self.size_like(self.pick([1, 2, 3, 4]))
            )
            size = self.op(op, size, other)
        return size

    def motif_size_as_number(self, x, shape):
        return self.op("Add", x, self.op("Cast", self.computed_size(), to=FLOAT))

    def condition(self):
        op = self.pick(["Equal", "Less", "Greater"])
        return self.op(op, self.computed_size(), self.size_like(self.pick([0, 1, 2, 4])))

    def motif_where(self, x, shape):
        condition = self.condition()
        return self.op(
            "Where", self.pick([condition, self.op("Not", condition)]), x, self.operand(shape)
        )

    def motif_range(self, x, shape):
        limit = self.op("Squeeze", self.size_of(x, len(shape) - 1), [0])
        steps = self.op("Range", self.pick([0, 0, 1, -1]), limit, 1)
        mask = self.op(self.pick(["Less", "Greater"]), steps, self.pick([0, -1, 2]))
        return self.op("Mul", x, self.op("Cast", mask, to=FLOAT))

    def motif_if(self, x, shape):
        def branch(motif):
            start = len(self.nodes)
            y = self.op("Identity", motif(x, shape))
            nodes = self.nodes[start:]
            del self.nodes[start:]
            return helper.make_graph(
                nodes, "branch", [], [helper.make_tensor_value_info(y, FLOAT, None)]
            )

        condition = self.condition()
        motifs = [
            self.motif_unary,
            self.motif_clip,
            self.motif_slice,
        ]
        return self.op(
            "If",
            condition,
            then_branch=branch(self.pick(motifs)),
            else_branch=branch(self.pick(motifs)),
        )


class TransposedGraph(RandomGraph):
    """Stretches of operators between a Transpose and one that mostly undoes it."""

    ranks = (3, 4)

    def plan(self):
        inner = [
            self.motif_along_axis,
            self.motif_binary,
            self.motif_binary,
            self.motif_concat,
            self.motif_constant_arithmetic,
            self.motif_expand,
            self.motif_gather,
            self.motif_if,
            self.motif_matmul,
            self.motif_pad,
            self.motif_quantize,
            self.motif_reduce,
            self.motif_reshape,
            self.motif_resize,
            self.motif_size_as_number,
            self.motif_slice,
            self.motif_split,
            self.motif_tile,
            self.motif_unary,
            self.motif_view,
        ]
        motifs = []
        for _ in range(self.rng.randint(1, 3)):
            motifs += [
                self.turn,
                *self.rng.choices(inner, k=self.rng.randint(1, 4)),
                self.turn_back,
            ]
        return motifs

    def turn(self, x, shape):
        axes = range(len(shape))
        self.perm = self.pick([[0, *axes[2:], 1], self.rng.sample(axes, len(axes))])
        return self.op("Transpose", x, perm=self.perm)

    def turn_back(self, x, shape):
        if len(shape) != len(self.perm):
            return self.motif_transpose(x, shape)
        return self.op("Transpose", x, perm=np.argsort(self.perm).tolist())


class SelectedGraph(RandomGraph):
    """Operators that mostly work row by row, and then a Slice or Gather of a few rows."""

    ranks = (2, 4)

    def plan(self):
        inner = [
            self.motif_along_axis,
            self.motif_binary,
            self.motif_concat,
            self.motif_constant_arithmetic,
            self.motif_gelu,
            self.motif_gemm,
            self.motif_matmul,
            self.motif_matmul,
            self.motif_norm,
            self.motif_reduce,
            self.motif_reshape,
            self.motif_transpose,
            self.motif_view,
        ]
        return [*self.rng.choices(inner, k=self.rng.randint(1, 5)), self.select]

    def select(self, x, shape):
        if self.rng.random() < 0.5:
            return self.motif_gather(x, shape)
        axes = self.rng.sample(range(len(shape)), self.pick([1, 1, 2]))
        starts, ends = zip(*(self.pick([(0, 1), (-1, BIG), (1, 3), (-2, -1)]) for _ in axes))
        return self.op("Slice", x, list(starts), list(ends), axes)
