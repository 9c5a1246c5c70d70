"""Real FFTs over the last 1 to 3 axes, differentiable to any order.

TensorFlow has no gradient for the 3-D transforms and a dense, slow one for 2-D. Each transform's
adjoint is the other one rescaled, so both gradients are written here in terms of each other.
"""

import math
from collections.abc import Sequence

from keras_wiener import backend
from keras_wiener.backend import DType, Scalar, Size, Tensor, TensorLike, get_shape, ops


def pad_to_lengths(signal: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Append zeros to the last axes until they have `lengths`."""
    rank = len(lengths)
    paddings = [
        [0, length - size] for length, size in zip(lengths, get_shape(signal)[-rank:], strict=True)
    ]
    return ops.pad(signal, [[0, 0]] * (len(signal.shape) - rank) + paddings)


def crop_to_sizes(signal: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Keep the first `sizes` entries of the last axes."""
    return signal[(..., *map(slice, sizes))]


def compute_raw_rfft(signal: Tensor, lengths: Sequence[Size]) -> Tensor:
    """`compute_rfft` without its gradient, for code that is never differentiated."""
    return backend.compute_rfftn(pad_to_lengths(signal, lengths), lengths)


def compute_raw_irfft(spectrum: Tensor, lengths: Sequence[Size]) -> Tensor:
    """`compute_irfft` without its gradient, for code that is never differentiated."""
    return backend.compute_irfftn(spectrum, lengths)


def compute_rfft(signal: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the unnormalized half spectrum of `signal`, zero-padded to `lengths`."""
    sizes = get_shape(signal)[-len(lengths) :]

    def apply_adjoint(upstream: Tensor) -> Tensor:
        rescaled = scale_spectrum(upstream, 1 / compute_parseval_weights(lengths, signal.dtype))
        return crop_to_sizes(compute_irfft(rescaled, lengths), sizes)

    return backend.attach_adjoint(lambda x: compute_raw_rfft(x, lengths), apply_adjoint, signal)


def compute_irfft(spectrum: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the real signal of `lengths` that has this half spectrum."""

    def apply_adjoint(upstream: Tensor) -> Tensor:
        weights = compute_parseval_weights(lengths, upstream.dtype)
        return scale_spectrum(compute_rfft(upstream, lengths), weights)

    return backend.attach_adjoint(lambda x: compute_raw_irfft(x, lengths), apply_adjoint, spectrum)


def compute_parseval_weights(lengths: Sequence[Size], dtype: DType) -> Tensor:
    """Return w along the last axis such that sum(w |compute_rfft(x)|²) = sum(x²)."""
    bins = ops.arange(lengths[-1] // 2 + 1, dtype="int32")
    unpaired = (bins == 0) | (2 * bins == lengths[-1])
    return (2 - ops.cast(unpaired, dtype)) / count_elements(lengths, dtype)


def count_elements(sizes: Sequence[Size], dtype: DType) -> Scalar:
    """Return the number of elements in a block of `sizes`."""
    return backend.make_scalar(math.prod(sizes), dtype)


def compute_power(spectrum: Tensor) -> Tensor:
    """Return |spectrum|². Unlike `abs`, this is smooth at zero."""
    return ops.real(spectrum * ops.conj(spectrum))


def as_complex(values: Tensor) -> Tensor:
    """Make real values an operand for complex ones."""
    return backend.promote_to_complex(values)


def scale_spectrum(spectrum: Tensor, factor: Tensor) -> Tensor:
    """Multiply a complex tensor by a real one."""
    return spectrum * as_complex(factor)


def compute_inverse_filter(spectrum: Tensor, prewhitening: TensorLike) -> Tensor:
    """Return H = conj(Y) / (|Y|² + λ), which is 0 where both Y and λ are."""
    conjugate = ops.conj(spectrum)
    denominator = ops.real(spectrum * conjugate) + prewhitening
    return scale_spectrum(conjugate, ops.divide_no_nan(1.0, denominator))


def compute_centered_fft2(images: Tensor, inverse: bool = False) -> Tensor:
    """Return the unitary FFT of `(..., height, width, channels)`, with origins at `size // 2`."""
    planes = ops.moveaxis(images, -1, -3)
    gain = math.prod(planes.shape[-2:]) ** (0.5 if inverse else -0.5)
    axes, shifts = [-2, -1], [size // 2 for size in planes.shape[-2:]]
    planes = ops.roll(planes, [-shift for shift in shifts], axes)
    spectra = ops.roll(backend.compute_fft2(planes, inverse), shifts, axes) * gain
    return ops.moveaxis(spectra, -3, -1)
