"""The Wiener filter that maps one signal onto another."""

from collections.abc import Sequence

from keras_wiener import backend, validation
from keras_wiener.backend import Tensor, TensorLike, ops
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.lags import DEFAULT_SCALE, Lags, validate_lag_options
from keras_wiener.spectral.layout import validate_pair

DIRECTIONS = ("true_to_pred", "pred_to_true")

# Small enough that a shifted copy gives one spike, large enough to suppress float32 rounding.
FILTER_PREWHITENING = 1e-6


def resolve_prewhitening(
    prewhitening: float | None, relative_prewhitening: float | None, default: float
) -> tuple[float, bool]:
    """Return λ and whether it is relative; `default` is a relative λ."""
    if prewhitening is None:
        value = default if relative_prewhitening is None else relative_prewhitening
        return validation.validate_float("relative_prewhitening", value, positive=True), True
    if relative_prewhitening is not None:
        raise validation.make_argument_error(
            "prewhitening",
            "either `prewhitening` or `relative_prewhitening`, not both",
            f"prewhitening={prewhitening}, relative_prewhitening={relative_prewhitening}",
        )
    return validation.validate_float("prewhitening", prewhitening), False


def order_by_direction(y_true: Tensor, y_pred: Tensor, direction: str) -> tuple[Tensor, Tensor]:
    """Return the signal that the filter is applied to, and the one that it should produce."""
    validation.validate_choice("direction", direction, DIRECTIONS)
    return (y_true, y_pred) if direction == "true_to_pred" else (y_pred, y_true)


def compute_filters(
    source: Tensor,
    result: Tensor,
    lags: Lags,
    prewhitening: TensorLike,
    numerator_prewhitening: TensorLike | None = None,
) -> Tensor:
    """Return the filters that map planes `source` onto `result`, with zero lag at index 0."""
    spectrum = fft.compute_rfft(source, lags.lengths)
    inverse = fft.compute_inverse_filter(spectrum, prewhitening)
    if numerator_prewhitening is None:
        # Written as δ + ifft(H fft(x - y)), equal signals give exactly δ.
        difference = normalization.subtract_exactly(result, source)
        residual = inverse * fft.compute_rfft(difference, lags.lengths)
        return lags.make_delta(source.dtype) + fft.compute_irfft(residual, lags.lengths)
    spike = ops.divide_no_nan(numerator_prewhitening, fft.compute_power(spectrum) + prewhitening)
    response = inverse * fft.compute_rfft(result, lags.lengths) + fft.as_complex(spike)
    return fft.compute_irfft(response, lags.lengths)


@backend.wrap_entry_point
def wiener_filter(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    prewhitening: float | None = None,
    relative_prewhitening: float | None = None,
    numerator_prewhitening: float | None = None,
    direction: str = "true_to_pred",
    scale: float = DEFAULT_SCALE,
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return the filter v for which `y_true` convolved with v best matches `y_pred`.

    With Y and X the spectra of the zero-padded signals, V = (conj(Y) X + λ) / (|Y|² + λ). Equal
    signals give a unit spike at zero lag, and a shift of (+3, -2) moves it to lag (+3, -2).

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        prewhitening: An absolute λ, in the units of |Y|². Defaults to `None`.
        relative_prewhitening: λ as a multiple of the mean of |Y|². Defaults to 1e-6 unless
            `prewhitening` is set.
        numerator_prewhitening: A separate λ for the numerator, absolute or relative like the
            denominator's, which is the default. 0 removes the spike that λ adds at zero lag.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis. The default, 2, covers every overlap of the signals.
            1 is circular, and less keeps the center of the circular filter.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch, *lags, channels)`, with zero lag at `size // 2`.

    Raises:
        ValueError: If an option is invalid, the shapes differ, or a signal is complex.
    """
    prewhitening_value, is_relative = resolve_prewhitening(
        prewhitening, relative_prewhitening, FILTER_PREWHITENING
    )
    y_true, y_pred, layout = validate_pair(y_true, y_pred, rank, data_format)
    source, result = map(layout.to_planes, order_by_direction(y_true, y_pred, direction))
    lags = Lags.from_sizes(layout.spatial, *validate_lag_options(scale, max_lag))
    if is_relative:
        gain = ops.rsqrt(
            normalization.replace_zeros_with_ones(normalization.compute_energy(source, layout.rank))
        )
        source, result = source * gain, result * gain
    numerator = None
    if numerator_prewhitening is not None:
        value = validation.validate_float("numerator_prewhitening", numerator_prewhitening)
        numerator = backend.make_scalar(value, source.dtype)
    return layout.from_planes(
        lags.center_zero_lag(compute_filters(source, result, lags, prewhitening_value, numerator))
    )
