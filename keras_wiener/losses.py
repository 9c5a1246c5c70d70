"""The Wiener loss, the Rayleigh quotient and the translation-invariant measure as Keras losses."""

from collections.abc import Sequence
from typing import Any

from keras_wiener import backend
from keras_wiener.backend import Tensor, TensorLike
from keras_wiener.measures.keras_adapters import MeasureLoss, call_as_function
from keras_wiener.measures.rayleigh import RayleighMeasure
from keras_wiener.measures.translation_invariant import TranslationInvariantMeasure
from keras_wiener.measures.wiener import WienerMeasure
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral.weightings import Weighting


@register_serializable
class WienerLoss(MeasureLoss):
    """½ ‖W (v - δ)‖² + amplitude_weight · MSE, where v is the Wiener filter between the signals.

    The default is a drop-in replacement for MSE. It forms the filter from the standardized target,
    so that L(ax + b, ay + b) = a² L(x, y). `WienerLoss(prewhitening=250.0, amplitude_weight=0.0)`
    is the loss of "Convolve and Conquer" (Pelacani Cruz, Strong et al.), equation 7.

    `sample_weight` and masks may be per sample or per pixel. Pixel weights must be finite and
    non-negative, and pixels of weight 0 may hold NaN.

    Args:
        amplitude_weight: The weight of the MSE term, which preserves brightness and color. Defaults
            to 0.3.
        detail_weight: Multiplies the loss by 1 + detail_weight · D, where D compares the local
            energy of pixel differences. It suits restoration, where the error is small. Defaults to
            0.
        weighting: The lag weights W: `"laplace"` (default), `"gaussian"`, `"uniform"`, a `Laplace`
            or `Gaussian`, an array with one weight per lag, or a registered callable from lags of
            shape `(*lags, rank)` to weights of shape `lags`.
        window: Fits a filter to each half-overlapping window of this even size, given once or per
            axis. By default one filter covers the whole signal.
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 1 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, without centering or
            scaling. Defaults to `None`.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            2.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.
        reduction: As in `keras.losses.Loss`. Defaults to `"sum_over_batch_size"`.
        name: Defaults to `"wiener_loss"`.
        dtype: The dtype of the result. Defaults to `keras.config.floatx()`.

    Raises:
        ValueError: If an option is invalid.
    """

    def __init__(
        self,
        *,
        amplitude_weight: float = 0.3,
        detail_weight: float = 0.0,
        weighting: Weighting = "laplace",
        window: int | Sequence[int] | None = None,
        relative_prewhitening: float | None = None,
        prewhitening: float | None = None,
        direction: str = "true_to_pred",
        scale: float | None = None,
        max_lag: int | Sequence[int] | None = None,
        rank: int | None = None,
        data_format: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = WienerMeasure.from_arguments(locals())
        super().__init__(measure, name=name or "wiener_loss", reduction=reduction, dtype=dtype)


@register_serializable
class RayleighLoss(MeasureLoss):
    """‖T v‖² / ‖v‖², the fraction of the Wiener filter's energy away from zero lag.

    The default standardizes both signals, so it ignores each channel's offset and positive gain.
    `sample_weight` and masks must be per sample.

    Args:
        weighting: `"laplace"` (default), `"gaussian"`, `"uniform"`, a `Laplace` or `Gaussian`, an
            array with one weight per lag, or a registered callable from lags of shape `(*lags,
            rank)` to weights of shape `lags`. The penalty T is 1 minus a built-in weighting; an
            array or callable is T itself.
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 1 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, without centering or
            scaling. Defaults to `None`.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            2.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.
        reduction: As in `keras.losses.Loss`. Defaults to `"sum_over_batch_size"`.
        name: Defaults to `"rayleigh_loss"`.
        dtype: The dtype of the result. Defaults to `keras.config.floatx()`.

    Raises:
        ValueError: If an option is invalid.
    """

    def __init__(
        self,
        *,
        weighting: Weighting = "laplace",
        relative_prewhitening: float | None = None,
        prewhitening: float | None = None,
        direction: str = "true_to_pred",
        scale: float | None = None,
        max_lag: int | Sequence[int] | None = None,
        rank: int | None = None,
        data_format: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = RayleighMeasure.from_arguments(locals())
        super().__init__(measure, name=name or "rayleigh_loss", reduction=reduction, dtype=dtype)


@register_serializable
class TranslationInvariantLoss(MeasureLoss):
    """1 - the peak of the whitened, normalized circular correlation: 0 for a shifted copy.

    The default ignores circular shifts, which include translations over a constant background, and
    each channel's offset and positive gain. `sample_weight` and masks must be per sample.

    Args:
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 3 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, -max((v - mean(v)) /
            std(v)) for the Wiener filter v. Defaults to `None`.
        numerator_prewhitening: A separate λ for the filter's numerator. Requires `prewhitening`,
            which is its default.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            1, or to 2 with `prewhitening`.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.
        reduction: As in `keras.losses.Loss`. Defaults to `"sum_over_batch_size"`.
        name: Defaults to `"translation_invariant_loss"`.
        dtype: The dtype of the result. Defaults to `keras.config.floatx()`.

    Raises:
        ValueError: If an option is invalid.
    """

    def __init__(
        self,
        *,
        relative_prewhitening: float | None = None,
        prewhitening: float | None = None,
        numerator_prewhitening: float | None = None,
        direction: str = "true_to_pred",
        scale: float | None = None,
        max_lag: int | Sequence[int] | None = None,
        rank: int | None = None,
        data_format: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = TranslationInvariantMeasure.from_arguments(locals())
        super().__init__(
            measure, name=name or "translation_invariant_loss", reduction=reduction, dtype=dtype
        )


@register_serializable
@backend.wrap_entry_point
def wiener_loss(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    amplitude_weight: float = 0.3,
    detail_weight: float = 0.0,
    weighting: Weighting = "laplace",
    window: int | Sequence[int] | None = None,
    relative_prewhitening: float | None = None,
    prewhitening: float | None = None,
    direction: str = "true_to_pred",
    scale: float | None = None,
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return the Wiener loss of each sample; see `WienerLoss`.

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        amplitude_weight: The weight of the MSE term, which preserves brightness and color. Defaults
            to 0.3.
        detail_weight: Multiplies the loss by 1 + detail_weight · D, where D compares the local
            energy of pixel differences. It suits restoration, where the error is small. Defaults to
            0.
        weighting: The lag weights W: `"laplace"` (default), `"gaussian"`, `"uniform"`, a `Laplace`
            or `Gaussian`, an array with one weight per lag, or a registered callable from lags of
            shape `(*lags, rank)` to weights of shape `lags`.
        window: Fits a filter to each half-overlapping window of this even size, given once or per
            axis. By default one filter covers the whole signal.
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 1 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, without centering or
            scaling. Defaults to `None`.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            2.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch,)`.

    Raises:
        ValueError: If an option is invalid, the shapes differ, a signal is complex, or Keras would
            apply pixel weights or a mask to the result.
    """
    return call_as_function(WienerMeasure.from_arguments(locals()), y_true, y_pred)


@register_serializable
@backend.wrap_entry_point
def rayleigh_loss(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    weighting: Weighting = "laplace",
    relative_prewhitening: float | None = None,
    prewhitening: float | None = None,
    direction: str = "true_to_pred",
    scale: float | None = None,
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return the Rayleigh quotient of each sample; see `RayleighLoss`.

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        weighting: `"laplace"` (default), `"gaussian"`, `"uniform"`, a `Laplace` or `Gaussian`, an
            array with one weight per lag, or a registered callable from lags of shape `(*lags,
            rank)` to weights of shape `lags`. The penalty T is 1 minus a built-in weighting; an
            array or callable is T itself.
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 1 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, without centering or
            scaling. Defaults to `None`.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            2.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch,)`.

    Raises:
        ValueError: If an option is invalid, the shapes differ, a signal is complex, or Keras would
            apply pixel weights or a mask to the result.
    """
    return call_as_function(RayleighMeasure.from_arguments(locals()), y_true, y_pred)


@register_serializable
@backend.wrap_entry_point
def translation_invariant_loss(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    relative_prewhitening: float | None = None,
    prewhitening: float | None = None,
    numerator_prewhitening: float | None = None,
    direction: str = "true_to_pred",
    scale: float | None = None,
    max_lag: int | Sequence[int] | None = None,
    rank: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Return the translation-invariant measure of each sample; see `TranslationInvariantLoss`.

    Args:
        y_true: Shape `(batch, *spatial, channels)` with 1 to 3 spatial axes, or `(batch, length)`.
        y_pred: The same shape.
        relative_prewhitening: λ as a multiple of the centered target's mean spectral power.
            Defaults to 3 unless `prewhitening` is set.
        prewhitening: An absolute λ instead, which selects the paper's form, -max((v - mean(v)) /
            std(v)) for the Wiener filter v. Defaults to `None`.
        numerator_prewhitening: A separate λ for the filter's numerator. Requires `prewhitening`,
            which is its default.
        direction: `"true_to_pred"` (default), or `"pred_to_true"` to swap the signals.
        scale: Lags per pixel on each axis: 2 covers every overlap, and 1 is circular. Defaults to
            1, or to 2 with `prewhitening`.
        max_lag: The largest lag to keep, as one value or one per axis. Defaults to all lags.
        rank: The number of spatial axes; by default inferred. Required if the channel axis is
            absent or longer than 4. Any axes before them are frames, filtered separately.
        data_format: Defaults to `keras.config.image_data_format()`.

    Returns:
        Shape `(batch,)`.

    Raises:
        ValueError: If an option is invalid, the shapes differ, a signal is complex, or Keras would
            apply pixel weights or a mask to the result.
    """
    return call_as_function(TranslationInvariantMeasure.from_arguments(locals()), y_true, y_pred)
