"""The accelerator of `quadratic_form.compute_plane_losses`.

The quadratic terms are ½ <d, Q d>, so their gradient Q d also gives their value. Both come from one
pass over cache-sized tiles, and the backward pass needs no intermediate tensors.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_wiener import backend
from keras_wiener.backend import Scalar, Tensor, get_shape, ops, tiles
from keras_wiener.measures import detail, quadratic_form
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.lags import Lags
from keras_wiener.spectral.layout import get_last_axes


def _multiply_spectra(first: Tensor, second: Tensor) -> list[Tensor]:
    first *= second
    return [first]


@backend.compile_function
def evaluate_in_tiles(
    error: Tensor,
    target: Tensor,
    squared_weights: Tensor | None,
    prewhitening: Scalar,
    amplitude_weight: Scalar,
    detail_weight: Scalar | None,
    *,
    scale: float,
    is_relative: bool,
    with_gradient: bool,
) -> list[Tensor]:
    """Return the value per plane, followed by its gradient for `error` if `with_gradient`.

    The other arguments are the definition's. Nothing here is differentiated, so temporary
    tensors are multiplied in place.
    """
    sizes = get_shape(error)[1:]
    axes, lengths = get_last_axes(len(sizes)), Lags.from_sizes(sizes, scale).lengths
    pixel_count = fft.count_elements(sizes, error.dtype)
    gain = quadratic_form.compute_gain(prewhitening, pixel_count, is_relative)
    amplitude = 2 * amplitude_weight / pixel_count

    # Where Y and λ are both 0, this makes H 0 without a comparison per frequency.
    damping = prewhitening + float(np.finfo(backend.get_dtype_name(error)).tiny)

    def apply_inverse_filter(error: Tensor, target: Tensor) -> list[Tensor]:
        """Return the spectrum of r and conj(H), in the storage of the spectra of d and y."""
        response = ops.conj(target)
        gains = fft.as_complex(ops.reciprocal(ops.real(target * response) + damping))
        response *= gains
        error *= response
        target *= gains
        return [error, target]

    def filter_error(error: Tensor, target: Tensor) -> Sequence[Any]:
        if is_relative:
            target = normalization.standardize_planes(target, len(sizes))
        spectra = (tiles.compute_padded_rfft(planes, lengths) for planes in (error, target))
        return tiles.map_spectra(apply_inverse_filter, *spectra)

    def compute_value(error: Tensor, target: Tensor) -> list[Tensor]:
        residual, _ = filter_error(error, target)
        terms = ops.square(tiles.compute_cropped_irfft(residual, lengths, lengths))
        if squared_weights is not None:
            terms *= squared_weights
        value = 0.5 * (gain * ops.sum(terms, axes) + amplitude * ops.sum(ops.square(error), axes))
        if detail_weight is not None:
            term, _ = detail.compute_value_and_gradient(error, target, detail_weight)
            value = value * (1 + ops.reshape(term, [-1]))
        return [value]

    def compute_value_and_gradient(error: Tensor, target: Tensor) -> list[Tensor]:
        spectrum, adjoint_response = filter_error(error, target)
        if squared_weights is not None:
            residual = tiles.compute_cropped_irfft(spectrum, lengths, lengths)
            residual *= squared_weights
            spectrum = tiles.compute_padded_rfft(residual, lengths)
        (spectrum,) = tiles.map_spectra(_multiply_spectra, spectrum, adjoint_response)
        gradient = gain * tiles.compute_cropped_irfft(spectrum, lengths, sizes) + amplitude * error
        value = 0.5 * ops.sum(error * gradient, axes, keepdims=True)
        if detail_weight is not None:
            term, term_gradient = detail.compute_value_and_gradient(error, target, detail_weight)
            value, gradient = (1 + term) * value, (1 + term) * gradient + value * term_gradient
        return [ops.reshape(value, [-1]), gradient]

    return tiles.map_tiles(
        compute_value_and_gradient if with_gradient else compute_value,
        [error, target],
        lengths,
    )
