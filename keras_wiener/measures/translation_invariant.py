"""The translation-invariant measure: the height of the filter's peak, at any lag."""

import dataclasses
from typing import override

from keras_wiener import backend, filters, validation
from keras_wiener.backend import Tensor, get_shape, ops
from keras_wiener.measures.base import Measure
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.lags import DEFAULT_SCALE, Lags
from keras_wiener.spectral.layout import get_last_axes


@dataclasses.dataclass(kw_only=True, eq=False)
class TranslationInvariantMeasure(Measure):
    display_name = "translation-invariant measure"
    default_prewhitening = 3.0

    numerator_prewhitening: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        value = self.numerator_prewhitening
        if value is not None:
            self.numerator_prewhitening = validation.validate_float("numerator_prewhitening", value)
            if self.is_relative:
                raise validation.make_argument_error(
                    "numerator_prewhitening",
                    "None unless an absolute `prewhitening` is set",
                    f"numerator_prewhitening={value}",
                )

    @override
    def _get_default_scale(self) -> float:
        # Zero padding would add a border that does not shift with the content.
        return 1.0 if self.is_relative else DEFAULT_SCALE

    @override
    def _compute_values(self, source: Tensor, result: Tensor, training: bool) -> Tensor:
        lags = self._make_lags(get_shape(source)[3:])
        if self.is_relative:
            return self._compute_correlation_distance(source, result, lags)
        numerator = self.numerator_prewhitening
        if numerator is not None:
            numerator = backend.make_scalar(numerator, source.dtype)
        kept = lags.center_zero_lag(
            filters.compute_filters(source, result, lags, self.prewhitening_value, numerator)
        )
        peak = ops.max(normalization.standardize_planes(kept, lags.rank), get_last_axes(lags.rank))
        return -peak * fft.count_elements(lags.kept, peak.dtype) ** 0.5

    def _compute_correlation_distance(self, source: Tensor, result: Tensor, lags: Lags) -> Tensor:
        """Return 1 - the peak correlation of the signals, both whitened by the source's filter."""
        axes = get_last_axes(lags.rank)
        parseval = fft.compute_parseval_weights(lags.lengths, source.dtype)
        spectra = [
            fft.compute_rfft(normalization.standardize_planes(signal, lags.rank), lags.lengths)
            for signal in (source, result)
        ]
        whitening = ops.rsqrt(fft.compute_power(spectra[0]) + self.prewhitening_value)

        def compute_energy(spectrum: Tensor) -> Tensor:
            return ops.sum(fft.compute_power(spectrum) * parseval, axes, keepdims=True)

        whitened = [fft.scale_spectrum(spectrum, whitening) for spectrum in spectra]
        energies = [compute_energy(spectrum) for spectrum in whitened]
        first, second = (
            fft.scale_spectrum(spectrum, ops.rsqrt(normalization.replace_zeros_with_ones(total)))
            for spectrum, total in zip(whitened, energies, strict=True)
        )
        # Computed as ½‖a - b‖² minus the gain of the best shift, so equal signals give 0.
        difference = normalization.subtract_exactly(second, first)
        is_one_constant = ops.cast((energies[0] == 0) != (energies[1] == 0), source.dtype)
        unshifted = ops.mean(compute_energy(difference) + is_one_constant, [2, *axes]) / 2
        # Channels are averaged before the peak is taken, so that they share one shift.
        product = ops.mean(ops.conj(first) * second, axis=2)
        correlation = fft.compute_irfft(product, lags.lengths)
        gain = (
            ops.max(lags.center_zero_lag(correlation), axes) - correlation[(..., *[0] * lags.rank)]
        )
        distance = unshifted - gain
        return ops.where(distance < 0, 0.0, distance)
