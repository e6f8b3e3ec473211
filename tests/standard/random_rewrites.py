"""Random graphs that favour the patterns of normalizations, fills, states and shuffles."""

import math

import numpy as np
import onnx
from onnx import helper

from random_graphs import FLOAT, INT64, RandomGraph


class RewriteGraph(RandomGraph):
    def grow(self, motif):
        rarer = [getattr(self, name) for name in dir(self) if name.startswith("rare_")]
        super().grow(self.pick([motif, *self.rng.sample(rarer, 2)]))

    def feeds(self):
        """Several of these operators crash onnxruntime on an empty input."""
        return [feed for feed in super().feeds() if all(array.size for array in feed.values())]

    def affine_steps(self, x, shape):
        for _ in range(self.rng.randint(1, 4)):
            by_channel = (shape[1], *[1] * (len(shape) - 2))
            sizes = self.pick([by_channel, shape[-1:], (), self.operand(shape).shape])
            c = self.weights(*sizes)
            op = self.pick(["Add", "Sub", "Mul", "Div"])
            x = self.op(op, x, np.abs(c) + 0.5) if op == "Div" else self.either(op, x, c)
        return x

    def rare_affine(self, x, shape):
        product = self.op("MatMul", x, self.weights(shape[-1], shape[-1]))
        return self.affine_steps(self.pick([x, product]), shape)

    def rare_affine_after_normalization(self, x, shape):
        op = self.pick(["InstanceNormalization", "LayerNormalization", "RMSNormalization", None])
        if op is None:
            return self.affine_steps(self.motif_batch_norm(x, shape), shape)
        scale, bias = self.weights(2, shape[1 if op == "InstanceNormalization" else -1])
        weights = [scale] if op == "RMSNormalization" else [scale, bias]
        return self.affine_steps(self.op(op, x, *weights, epsilon=0.1), shape)

    def rare_initial_state(self, x, shape):
        op, gates = self.pick([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
        sizes = self.op("Concat", [1], self.size_of(x, 1), [2], axis=0)
        fills = [self.pick([0.0, 0.0, 0.5]) for _ in range(2 if op == "LSTM" else 1)]
        states = [self.op("Expand", fill, sizes) for fill in fills]
        w, r = self.weights(1, 2 * gates, shape[2]), self.weights(1, 2 * gates, 2)
        return self.pick(self.op(op, x, w, r, None, None, *states, hidden_size=2, outputs=2))

    def rare_computed_split(self, x, shape):
        axis = self.rng.randrange(len(shape))
        size, doubled = self.size_of(x, axis), self.op("Concat", x, self.op("Neg", x), axis=axis)
        split = self.pick([self.op("Concat", size, size, axis=0), self.op("Squeeze", size, [0])])
        return self.op("SequenceAt", self.op("SplitToSequence", doubled, split, axis=axis), -1)

    def rare_shared_pad(self, x, shape):
        padded, kernel = self.padded(x, shape), [1] * (len(shape) - 2)
        first, second = (
            self.op("Conv", padded, self.weights(n, shape[1], *kernel)) for n in (1, 2)
        )
        return self.op("Concat", first, self.pick([second, second, padded]), axis=1)

    def rare_batched_product(self, x, shape):
        *batch, rows, columns = shape
        turned = self.op("Transpose", x, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
        left = self.reshape(x, (), [math.prod(batch), rows, columns])
        right = self.reshape(turned, (), [math.prod(batch), columns, rows])
        restored = self.pick([batch, batch, batch[::-1]])
        return self.reshape(self.op("MatMul", left, right), (), [*restored, rows, rows])

    def rare_cast_of_fill(self, x, shape):
        value = helper.make_tensor("", FLOAT, [1], [self.pick([0, 1, 2.5, -3])])
        fill = self.op("ConstantOfShape", self.op("Shape", x), value=value)
        fill = self.pick([fill, self.either("Sub", fill, 0.5), self.op("Neg", fill)])
        whole = self.op("Cast", fill, to=self.pick([INT64, onnx.TensorProto.BOOL]))
        return self.op("Concat", x, self.op("Cast", whole, to=FLOAT), axis=0)

    def rare_integer_clips(self, x, shape):
        steps = self.op("Cast", self.op("Shape", x), to=INT64)
        for _ in range(2):
            low, high = self.pick([1, 2, 5]), self.pick([0, 3, self.op("Size", x)])
            steps = self.op("Clip", steps, *self.pick([[low], [None, high], [low, high]]))
        return self.op("Mul", x, self.op("ReduceSum", self.op("Cast", steps, to=FLOAT)))

    def rare_mean(self, x, shape):
        axis = self.axis(shape)
        total = self.op("ReduceSum", x, [axis], keepdims=self.pick([0, 1]))
        return self.op("Div", total, float(self.pick([shape[axis], shape[axis], 5])))

    def rare_kept_axis(self, x, shape):
        axis = self.axis(shape)
        row = self.op("Gather", x, self.pick([0, -1, 1, -2]), axis=axis)
        return self.op("Unsqueeze", row, [self.pick([axis, axis, 0])])

    def rare_resize(self, x, shape):
        area = [max(1, int(size * self.pick([0.5, 1, 1.5, 2, 3]))) for size in shape[2:]]
        listed = self.op("Concat", self.op("Slice", self.op("Shape", x), [0], [2]), area, axis=0)
        multiple = self.op("Mul", self.op("Shape", x), [1, 1] + [2] * len(area))
        modes = {
            "mode": self.pick(["nearest", "linear"]),
            "coordinate_transformation_mode": self.pick(["half_pixel", "align_corners"]),
        }
        return self.op("Resize", x, None, None, self.pick([listed, multiple]), **modes)

    def rare_shuffle(self, x, shape):
        batch, channels, height, width = shape
        deep = self.op("Concat", x, *(self.op(op, x) for op in ("Neg", "Abs", "Tanh")), axis=1)
        by_channel, by_block = [batch, channels, 2, 2], [batch, 2, 2, channels]
        front, perm = self.pick([(by_channel, [0, 1, 4, 2, 5, 3]), (by_block, [0, 3, 4, 1, 5, 2])])
        parts = self.op("Reshape", deep, [-1, *front[1:], height, width])
        turned = self.op("Transpose", parts, perm=self.pick([perm, perm, [0, 1, 4, 3, 5, 2]]))
        y = self.op("Tanh", self.op("Reshape", turned, [-1, channels, 2 * height, 2 * width]))
        blocks = self.op("Reshape", y, [-1, channels, height, 2, width, 2])
        back = self.op(
            "Transpose", blocks, perm=self.pick([[0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4]])
        )
        return self.pick([y, self.op("Reshape", back, [-1, 4 * channels, height, width])])
