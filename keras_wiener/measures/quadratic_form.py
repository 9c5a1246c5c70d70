"""The definition of the Wiener loss. `fused_gradient` computes the same values faster.

With d = x - y and H = conj(Y) / (|Y|² + λ), the filter's distance from the identity is
r = ifft(H fft(d)). Without its detail factor, the loss is therefore a quadratic form in d.
"""

from keras_wiener.backend import Scalar, Tensor, get_shape, ops
from keras_wiener.measures import detail
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.lags import Lags
from keras_wiener.spectral.layout import get_last_axes

# With a uniform W, this puts the Wiener term at about half of MSE on images.
_GAIN = 8.0


def compute_gain(prewhitening: Scalar, pixel_count: Scalar, is_relative: bool) -> Scalar:
    """Return the coefficient of ½ ‖W r‖²."""
    return _GAIN * prewhitening / pixel_count if is_relative else 1.0


def compute_plane_losses(
    error: Tensor,
    target: Tensor,
    squared_weights: Tensor | None,
    prewhitening: Scalar,
    amplitude_weight: Scalar,
    detail_weight: Scalar | None,
    *,
    scale: float,
    is_relative: bool,
) -> Tensor:
    """Return (gain · ½ ‖W r‖² + amplitude_weight · mean(d²)) (1 + detail_weight · D) per plane.

    Args:
        error: d, of shape `(planes, *spatial)`.
        target: y, of the same shape.
        squared_weights: W² with zero lag at index 0, or None where it is 1 at every lag.
        prewhitening: λ.
        amplitude_weight: The weight of the MSE term.
        detail_weight: The weight of the detail term D, or None for 0.
        scale: The number of lags per pixel on each axis.
        is_relative: Whether the target is standardized before H is formed.
    """
    sizes = get_shape(error)[1:]
    axes, lengths = get_last_axes(len(sizes)), Lags.from_sizes(sizes, scale).lengths
    source = normalization.standardize_planes(target, len(sizes)) if is_relative else target
    response = fft.compute_inverse_filter(fft.compute_rfft(source, lengths), prewhitening)
    residual = fft.compute_irfft(response * fft.compute_rfft(error, lengths), lengths)
    terms = ops.square(residual) * (1.0 if squared_weights is None else squared_weights)
    gain = compute_gain(prewhitening, fft.count_elements(sizes, error.dtype), is_relative)
    loss = 0.5 * gain * ops.sum(terms, axes) + amplitude_weight * ops.mean(ops.square(error), axes)
    if detail_weight is None:
        return loss
    term, _ = detail.compute_value_and_gradient(error, target, detail_weight)
    return loss * (1 + ops.reshape(term, [-1]))
