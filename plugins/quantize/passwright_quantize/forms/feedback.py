"""Rounding with error feedback: later rows make up for what rounding did to earlier ones.

The method is GPTQ (Frantar et al., 2022), in the form that needs no inverse (LDLQ; Chee et al.,
2023). It uses BLAS, so a plan stores its result, and a replay does not compute it again.
"""

from __future__ import annotations

import numpy as np

from passwright_quantize.forms.rounding import BlockGrid
from passwright_quantize.layers import Array, Numbers

_DAMPING = 0.05  # of the mean channel's size, which keeps the factorization stable
# Other inputs correlate differently, so each channel's own size counts more than it did in the
# samples: by this share, and by more where there are few rows for so many channels.
_SHRINKAGE = 0.25
_ROWS_AT_ONCE = 64


def feedback_from(moments: Array, rows: float) -> dict[str, Array]:
    """From the sum of `xᵀx` over that many rows of activations.

    Rows are rounded in `order`, the largest activations first. `feedback[k, j]` is the share of
    the error of the j-th that goes into the k-th.
    """
    sizes = moments.diagonal().astype(np.float64)
    rising = np.argsort(sizes, kind="stable")
    shrinkage = _SHRINKAGE + len(sizes) / max(rows, 1)
    damped = moments[rising][:, rising].astype(np.float64)
    damped[np.diag_indices(len(sizes))] += (
        shrinkage * sizes[rising] + _DAMPING * sizes.mean() + 1e-30
    )
    lower = np.linalg.cholesky(damped)
    shares = (lower / lower.diagonal())[::-1, ::-1].T
    return {"feedback": np.ascontiguousarray(shares, np.float32), "order": rising[::-1]}


def with_feedback(columns: Array, grid: BlockGrid, numbers: Numbers) -> Array:
    """Levels on the grid, as `grid.nearest()` lays them out."""
    order, feedback = numbers["order"], numbers["feedback"]
    # The feedback is for the weights as they were before any balancing.
    factor = numbers["factor"] if "factor" in numbers else np.ones(len(order), np.float32)
    scales, zeros = (np.ascontiguousarray(each[..., 0].T) for each in (grid.scales, grid.zeros))
    size = grid.blocks.shape[2]
    lows, highs = -zeros, grid.top - zeros
    weights = (columns * factor[:, None])[order]
    errors, steps = (
        np.empty_like(weights),
        np.zeros((len(scales) * size, len(scales.T)), "f4"),
    )
    for start in range(0, len(order), _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, len(order))
        wanted = weights[start:stop] + feedback[start:stop, :start] @ errors[:start]
        own = np.array(feedback[start:stop, start:stop])
        for index, row in enumerate(order[start:stop].tolist()):
            block, place = row // size, start + index
            scale = scales[block] * factor[row]
            target = wanted[index] + own[index, :index] @ errors[start:place]
            steps[row] = np.minimum(np.maximum(np.rint(target / scale), lows[block]), highs[block])
            errors[place] = weights[place] - steps[row] * scale
    levels: Array = steps.T.reshape(grid.blocks.shape) + grid.zeros
    return levels.astype(np.uint8, order="C")
