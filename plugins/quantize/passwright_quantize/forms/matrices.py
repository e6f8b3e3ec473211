"""The weights of a product, rounded by a recipe."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from passwright_quantize.forms import rounding
from passwright_quantize.forms.feedback import with_feedback
from passwright_quantize.layers import Array, Numbers
from passwright_quantize.recipes import ROTATION_BLOCK, Recipe

FROM_FEEDBACK = ("feedback", "order", "shifts")  # the numbers that a plan stores only as shifts


class RoundedMatrix:
    """`matrix` may hold just some of a layer's columns.

    For error feedback, `numbers` have the `feedback` and `order` from the samples, or else the
    `shifts` that these gave: how far each level lies from the nearest one.
    """

    def __init__(self, recipe: Recipe, numbers: Numbers, matrix: Array) -> None:
        self.recipe, self.numbers = recipe, numbers
        self.depth, self.width = matrix.shape
        # Block-wise kernels scale their activations in small groups, and gain little by centring.
        self.is_centred = recipe.balanced and not recipe.block_bits
        rounded = [self._round(matrix, each) for each in rounding.parts(self.width, self.depth)]
        integers = np.concatenate(
            [each["integers"] for each in rounded], 0 if recipe.block_bits else 1
        )

        def joined(name: str) -> Array:
            return np.concatenate([each[name] for each in rounded])

        # As tensors they are stored once, however many layers read them.
        self.integers = ir.Tensor(np.ascontiguousarray(integers))
        self.scales = ir.Tensor(joined("scales"))
        self.zeros = ir.Tensor(joined("zeros")) if recipe.zeros else None
        self.shifts = joined("shifts") if recipe.feedback else None
        self.numbers = {name: data for name, data in numbers.items() if name not in FROM_FEEDBACK}
        self.correction = joined("correction")  # what the product now lacks on the mean input

    def restored(self) -> Array:
        """The matrix that it stands for."""
        recipe, integers, scales = self.recipe, self.integers.numpy(), self.scales.numpy()
        if recipe.block_bits:
            levels = rounding.unpacked(integers) if recipe.block_bits == 4 else integers
            zeros = np.full(scales.shape, 2 ** (recipe.block_bits - 1), np.float32)
            if self.zeros is not None:
                zeros[:] = rounding.unpacked(self.zeros.numpy())[:, : scales.shape[1]]
            blocks = (levels - zeros[..., None]) * scales[..., None]
            matrix: Array = blocks.reshape(self.width, -1)[:, : self.depth].T
        else:
            matrix = (integers - np.float32(128 * (recipe.kernel == "uint8"))) * scales
        if recipe.rotated:
            blocks = matrix.reshape(-1, ROTATION_BLOCK, self.width)
            matrix = (rounding.rotation() @ blocks).reshape(matrix.shape)
        return matrix * self.numbers["factor"][:, None] if recipe.balanced else matrix

    def _round(self, matrix: Array, part: slice) -> dict[str, Array]:
        recipe, mean = self.recipe, self.numbers["mean"]
        columns = np.ascontiguousarray(matrix[:, part])
        correction = rounding.weighted_sum(mean, columns)
        if recipe.balanced:
            columns, mean = columns / self.numbers["factor"][:, None], mean * self.numbers["factor"]
        if recipe.rotated:
            columns, mean = rounding.rotated(columns), rounding.rotated(mean[:, None])[:, 0]
        if recipe.block_bits:
            found, restored = self._by_block(columns, part)
            return found | {"correction": correction - rounding.weighted_sum(mean, restored)}
        integers, scales = rounding.by_column(columns, in_pairs=recipe.kernel != "uint8")
        if not self.is_centred:
            correction -= rounding.weighted_sum(mean, integers) * scales
        if recipe.kernel == "uint8":
            integers = integers.view(np.uint8) + np.uint8(128)
        return {"integers": integers, "scales": scales, "correction": correction}

    def _by_block(self, columns: Array, part: slice) -> tuple[dict[str, Array], Array]:
        """What is stored, and the weights that it stands for."""
        recipe, numbers, bits = self.recipe, self.numbers, self.recipe.block_bits
        grid = rounding.by_block(columns, recipe, numbers.get("importance"))
        levels, found = grid.nearest(), {"scales": grid.scales[..., 0]}
        if "shifts" in numbers:
            shifts = numbers["shifts"].reshape(self.width, levels.shape[1], -1)[part]
            levels = (levels + rounding.unpacked(shifts)) & 15
            found["shifts"] = shifts
        elif recipe.feedback:
            nearest, levels = levels, with_feedback(columns, grid, numbers)
            found["shifts"] = rounding.packed((levels - nearest) & 15)
        if recipe.zeros:
            found["zeros"] = rounding.packed(grid.zeros[..., 0].astype(np.uint8))
        found["integers"] = rounding.packed(levels) if bits == 4 else levels
        return found, grid.restored(levels).reshape(len(levels), -1)[:, : self.depth].T
