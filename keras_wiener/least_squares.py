"""The Wiener filter from the normal equations, solved in the data domain."""

import math
from collections.abc import Sequence

import numpy as np

from keras_wiener import backend, filters, validation
from keras_wiener.backend import Tensor, TensorLike, ops
from keras_wiener.spectral.layout import validate_pair

# Levinson takes n² steps for n coefficients; a dense solve takes n³, and n² memory.
_MAX_COEFFICIENTS_BY_RANK = {1: 2**16 + 1, 2: 65**2, 3: 65**2}


@backend.wrap_entry_point
def least_squares_filter(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    prewhitening: float | None = None,
    relative_prewhitening: float | None = None,
    numerator_prewhitening: float | None = None,
    direction: str = "true_to_pred",
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return the v that solves (YᵀY + λ I) v = Yᵀx + λ δ, where Y convolves with `y_true`.

    `wiener_filter` solves the circular problem and then truncates. This is the best filter of the
    given length, by Levinson recursion in 1-D and a dense solve otherwise. The two agree where the
    filter decays to 0 within `max_lag`. It runs eagerly in SciPy and has no gradient.

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        prewhitening: An absolute λ, in the units of |Y|². Defaults to `None`.
        relative_prewhitening: λ as a multiple of the mean of |Y|². Defaults to 1e-6 unless
            `prewhitening` is set.
        numerator_prewhitening: A separate λ for the numerator, absolute or relative like the
            denominator's, which is the default. 0 removes the spike that λ adds at zero lag.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        max_lag: The largest lag, as one value or one per axis. Defaults to each axis's size - 1.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch, *(2 * max_lag + 1), channels)`, with zero lag at the center.

    Raises:
        ValueError: If an option is invalid, the shapes differ, or a signal is complex.
            Also if a filter would exceed 65,537 coefficients in 1-D, or 4,225 (65 x 65) otherwise.
    """
    prewhitening_value, is_relative = filters.resolve_prewhitening(
        prewhitening, relative_prewhitening, filters.FILTER_PREWHITENING
    )
    numerator = prewhitening_value
    if numerator_prewhitening is not None:
        numerator = validation.validate_float("numerator_prewhitening", numerator_prewhitening)
    y_true, y_pred, layout = validate_pair(y_true, y_pred, rank, data_format)
    requested_lags = [size - 1 for size in layout.spatial] if max_lag is None else max_lag
    max_lags = validation.broadcast_to_axes(
        "max_lag", validation.validate_sizes("max_lag", requested_lags, minimum=0), layout.rank
    )
    shape = tuple(2 * lag + 1 for lag in max_lags)
    if math.prod(shape) > _MAX_COEFFICIENTS_BY_RANK[layout.rank]:
        raise validation.make_argument_error(
            "max_lag",
            f"a filter of at most {_MAX_COEFFICIENTS_BY_RANK[layout.rank]} coefficients",
            f"max_lag={max_lag}, which gives a filter of shape {shape}",
        )

    sources, results = (
        ops.convert_to_numpy(layout.to_planes(signal)).astype(np.float64)
        for signal in filters.order_by_direction(y_true, y_pred, direction)
    )
    solutions = np.empty(sources.shape[:3] + shape)
    for plane in np.ndindex(sources.shape[:3]):
        energy_scale = (np.sum(sources[plane] ** 2) or 1.0) if is_relative else 1.0
        solutions[plane] = _solve_normal_equations(
            sources[plane],
            results[plane],
            np.array(max_lags),
            prewhitening_value * energy_scale,
            numerator * energy_scale,
        ).reshape(shape)
    return layout.from_planes(backend.convert_to_tensor(solutions, y_true.dtype))


def _solve_normal_equations(
    source: np.ndarray,
    result: np.ndarray,
    max_lags: np.ndarray,
    prewhitening_value: float,
    numerator: float,
) -> np.ndarray:
    from scipy import linalg, signal  # Deferred because it is slow to import.

    lags = np.indices(2 * max_lags + 1).reshape(len(max_lags), -1) - max_lags[:, None]
    identity = (~lags.any(axis=0)).astype(np.float64)
    if not (np.isfinite(source).all() and np.isfinite(result).all()):
        return identity * np.nan
    if not source.any():
        return identity * (numerator / prewhitening_value if prewhitening_value else 1.0)

    def correlate_with_source(other: np.ndarray, lag_indices: np.ndarray) -> np.ndarray:
        full = np.pad(signal.correlate(other, source), [(2 * lag, 2 * lag) for lag in max_lags])
        origin = np.array(full.shape) // 2
        return np.asarray(
            full[tuple(lag + center for lag, center in zip(lag_indices, origin, strict=True))]
        )

    right_hand_side = correlate_with_source(result, lags) + numerator * identity
    if source.ndim == 1:
        column = correlate_with_source(source, lags + max_lags)
        column[0] += prewhitening_value
        return np.asarray(linalg.solve_toeplitz(column, right_hand_side))
    normal_matrix = correlate_with_source(source, lags[:, :, None] - lags[:, None, :])
    return np.asarray(
        linalg.solve(
            normal_matrix + prewhitening_value * np.eye(len(right_hand_side)),
            right_hand_side,
            assume_a="pos",
        )
    )
