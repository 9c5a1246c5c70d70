"""The record of a reconstruction."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class History:
    """What `reconstruct` returns with `return_history=True`. Each attribute has a row per image.

    A curve has a column per convergence check, 10 iterations apart. After an image has stopped, its
    curves repeat their last value.

    Attributes:
        weight: The regularizer's weight.
        iterations: The number of iterations taken.
        converged: Whether the optimality conditions hold to within the tolerance.
        objective: The curve of ½‖Ax - y‖² + weight · R(x).
        misfit: The curve of ‖Ax - y‖.
        change: The curve of the optimality residual, which is compared with the tolerance.
        filters: The Wiener data term's filters, shaped `(batch, ..., *lags)` with zero lag at the
            center, or None.
    """

    weight: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    objective: np.ndarray
    misfit: np.ndarray
    change: np.ndarray
    filters: np.ndarray | None


def assemble_curves(
    records: Sequence[Sequence[np.ndarray]], check_counts: np.ndarray
) -> list[np.ndarray]:
    """Join `records[batch][check]`, each `(quantities, images)`, into one curve per quantity."""
    length = max(map(len, records))
    padded = [np.stack([*batch, *[batch[-1]] * (length - len(batch))], -1) for batch in records]
    indices = np.minimum(np.arange(length), check_counts[:, None] - 1)
    return [np.take_along_axis(curve, indices, axis=1) for curve in np.concatenate(padded, axis=1)]
