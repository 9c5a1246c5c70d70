"""The shift between two signals, estimated from the peak of their Wiener filter."""

import math
from collections.abc import Sequence

import numpy as np

from keras_wiener import backend
from keras_wiener.backend import DType, Size, Tensor, TensorLike, get_shape, ops
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.lags import DEFAULT_SCALE, Lags, validate_lag_options
from keras_wiener.spectral.layout import validate_pair

_SHIFT_PREWHITENING = 0.1
_TAPER_FRACTION = 0.25  # The tapered fraction of each axis, at each end.


@backend.wrap_entry_point
def estimate_shift(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return how far `y_pred`'s content has moved from `y_true`'s, to a fraction of a pixel.

    The estimate is the peak of the Wiener filter, averaged over channels. It ignores the gain and
    offset of each signal, and is 0 where either is constant.

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        max_lag: The largest shift to consider, as one value or one per axis. Defaults to no limit.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch, rank)`, or `(batch, *frames, rank)`; positive toward higher indices.

    Raises:
        ValueError: If an option is invalid, the shapes differ, or a signal is complex.
    """
    y_true, y_pred, layout = validate_pair(y_true, y_pred, rank, data_format)
    lags = Lags.from_sizes(layout.spatial, *validate_lag_options(DEFAULT_SCALE, max_lag))

    def compute_spectrum(signal: Tensor) -> Tensor:
        # The border is common to both signals, and would bias the peak toward zero shift.
        planes = normalization.subtract_mean(layout.to_planes(signal), layout.rank)
        tapered = planes * _make_edge_taper(layout.spatial, planes.dtype)
        return fft.compute_raw_rfft(normalization.normalize_l2(tapered, layout.rank), lags.lengths)

    source, result = (
        compute_spectrum(ops.stop_gradient(y_true)),
        compute_spectrum(ops.stop_gradient(y_pred)),
    )
    response = ops.mean(fft.compute_inverse_filter(source, _SHIFT_PREWHITENING) * result, axis=2)
    response = ops.reshape(response, [-1, *get_shape(response)[2:]])

    grid = [ops.reshape(axis, [-1]) for axis in lags.make_grid(y_true.dtype)]
    filters = lags.center_zero_lag(fft.compute_raw_irfft(response, lags.lengths))
    shift = _find_peak(filters, grid)
    for step in (1 / 8, 1 / 64):
        offsets = ops.arange(-8, 9, dtype=shift.dtype) * step
        shift = shift + _find_peak(
            _interpolate_filters(response, lags, shift, offsets), [offsets] * lags.rank
        )
    min_shift, max_shift = (ops.stack([axis[end] for axis in grid]) for end in (0, -1))
    shift = ops.clip(shift, min_shift, max_shift)
    return ops.reshape(shift, [layout.shape[0], *layout.frames, layout.rank])


def _make_edge_taper(sizes: Sequence[Size], dtype: DType) -> Tensor:
    taper = backend.convert_to_tensor(np.ones(()), dtype)
    for size in sizes:
        position = (ops.cast(ops.arange(size, dtype="int32"), dtype) + 0.5) / backend.make_scalar(
            size, dtype
        )
        edge_distance = ops.minimum(ops.minimum(position, 1 - position) / _TAPER_FRACTION, 1)
        taper = taper[..., None] * ops.sin(math.pi / 2 * edge_distance)
    return taper


def _find_peak(values: Tensor, grid: Sequence[Tensor]) -> Tensor:
    """Return the grid point of each row's maximum; of equal maxima, the nearest to zero."""
    sizes = [get_shape(axis)[0] for axis in grid]
    coordinates = [
        ops.broadcast_to(ops.reshape(axis, [-1] + [1] * (len(grid) - 1 - index)), sizes)
        for index, axis in enumerate(grid)
    ]
    points = ops.reshape(ops.stack(coordinates, axis=-1), [-1, len(grid)])
    values = ops.reshape(values, [-1, math.prod(sizes)])
    maximum = ops.max(values, axis=1, keepdims=True)
    distance = ops.where(values == maximum, ops.sum(points**2, axis=1), math.inf)
    nan_if_any = 0 * ops.sum(values, axis=1, keepdims=True)
    return ops.take(points, ops.argmin(distance, axis=1), axis=0) + nan_if_any


def _interpolate_filters(response: Tensor, lags: Lags, centers: Tensor, offsets: Tensor) -> Tensor:
    """Evaluate each filter between its lags, at `centers` plus a grid of `offsets`."""
    values = fft.scale_spectrum(response, fft.compute_parseval_weights(lags.lengths, offsets.dtype))
    for axis, length in enumerate(lags.lengths):
        bins = ops.arange(get_shape(values)[1], dtype="int32")
        signed = ops.where(2 * bins > length, bins - length, bins)
        frequency = (
            2
            * math.pi
            * ops.cast(signed, offsets.dtype)
            / backend.make_scalar(length, offsets.dtype)
        )
        phase = frequency[:, None] * (centers[:, axis, None] + offsets)[:, None, :]
        phasors = fft.as_complex(ops.cos(phase)) + 1j * fft.as_complex(ops.sin(phase))
        values = ops.einsum("bk...,bko->b...o", values, phasors)
    return ops.real(values)
