"""The three measures as Keras metrics: running means in which lower is better."""

from collections.abc import Sequence
from typing import Any

from keras_wiener.measures.keras_adapters import MeasureMetric
from keras_wiener.measures.rayleigh import RayleighMeasure
from keras_wiener.measures.translation_invariant import TranslationInvariantMeasure
from keras_wiener.measures.wiener import WienerMeasure
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral.weightings import Weighting


@register_serializable
class WienerMetric(MeasureMetric):
    """The running mean of `WienerLoss`, with the same weights and masks.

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
        name: The key in the logs. Defaults to `"wiener"`.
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
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = WienerMeasure.from_arguments(locals())
        super().__init__(measure, name=name or "wiener", dtype=dtype)


@register_serializable
class RayleighMetric(MeasureMetric):
    """The running mean of `RayleighLoss`, with the same weights and masks.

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
        name: The key in the logs. Defaults to `"rayleigh"`.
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
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = RayleighMeasure.from_arguments(locals())
        super().__init__(measure, name=name or "rayleigh", dtype=dtype)


@register_serializable
class TranslationInvariantMetric(MeasureMetric):
    """The running mean of `TranslationInvariantLoss`, with the same weights and masks.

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
        name: The key in the logs. Defaults to `"translation_invariant"`.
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
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        measure = TranslationInvariantMeasure.from_arguments(locals())
        super().__init__(measure, name=name or "translation_invariant", dtype=dtype)
