"""The detail term: compares the energy of pixel differences in blocks of 2 pixels per side.

A quadratic loss is minimized by the mean of the plausible signals, which is too smooth.
"""

import functools
import math
import operator

from keras_wiener.backend import Scalar, Tensor, get_shape, ops
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.layout import get_last_axes

# Squared differences below this fraction of the target's variance count as flat.
_RELATIVE_ENERGY_FLOOR = 0.002
_MISMATCH_WEIGHT = 0.5
# The term is attenuated once the MSE exceeds this multiple of the target's variance. Otherwise
# its gradient would grow without bound as that variance approaches 0.
_ATTENUATION_THRESHOLD = 10.0


def compute_value_and_gradient(
    error: Tensor, target: Tensor, weight: Scalar
) -> tuple[Tensor, Tensor]:
    """Return `weight` times the term, with axes of size 1, and its gradient for `error`.

    The stacks have shape `(planes, *spatial)`.
    """
    rank, sizes = len(error.shape) - 1, get_shape(error)[1:]
    target = normalization.subtract_mean(target, rank)
    target_energy, error_energy = (
        normalization.compute_energy(planes, rank) for planes in (target, error)
    )
    floor = normalization.replace_zeros_with_ones(target_energy) * (
        _RELATIVE_ENERGY_FLOOR * 2**rank / fft.count_elements(sizes, error.dtype)
    )
    denominator = normalization.replace_zeros_with_ones(
        ops.maximum(_ATTENUATION_THRESHOLD * target_energy, error_energy)
    )
    blocks = fft.count_elements([(size + 1) // 2 for size in sizes], error.dtype)
    scale = target_energy / denominator * (_ATTENUATION_THRESHOLD * weight / (2**rank - 1) / blocks)

    def sum_bands(error: Tensor, target: Tensor, axis: int, order: int) -> list[Tensor]:
        """Sum this band, which has `order` differences, and those that add axes from `axis` on."""
        parts = [_compare_band(error, target, floor * 2**order, scale)] if order else []
        for difference_axis in range(axis, rank + 1):
            differences = (
                ops.roll(planes, -1, difference_axis) - planes for planes in (error, target)
            )
            error_band, target_band = differences
            terms, gradient = sum_bands(error_band, target_band, difference_axis + 1, order + 1)
            parts.append([terms, ops.roll(gradient, 1, difference_axis) - gradient])
        return [functools.reduce(operator.add, column) for column in zip(*parts, strict=True)]

    paddings = [[0, 0], *([0, size % 2] for size in sizes)]
    terms, gradient = sum_bands(ops.pad(error, paddings), ops.pad(target, paddings), 1, 0)
    value = scale * ops.sum(terms, get_last_axes(rank), keepdims=True)
    is_attenuated = error_energy > _ATTENUATION_THRESHOLD * target_energy
    attenuation_derivative = ops.cast(is_attenuated, error.dtype) * (2 * value / denominator)
    return value, gradient[(slice(None), *map(slice, sizes))] - attenuation_derivative * error


def _compare_band(error: Tensor, target: Tensor, floor: Tensor, scale: Tensor) -> list[Tensor]:
    """Return one band's term per block, and the gradient for `error` of `scale` times their sum."""
    prediction = target + error
    error_energy, prediction_energy, target_energy = (
        _sum_blocks(ops.square(band)) for band in (error, prediction, target)
    )
    inverse = 1 / (prediction_energy + target_energy + floor)
    excess = (prediction_energy - target_energy) * inverse
    mismatch = _MISMATCH_WEIGHT * error_energy * inverse
    squared, gradient_scale = ops.square(excess), 2 * scale * inverse
    gradient = error * _upsample_blocks(_MISMATCH_WEIGHT * gradient_scale)
    gradient = gradient + prediction * _upsample_blocks(
        gradient_scale * (2 * (excess - squared) - mismatch)
    )
    return [squared + mismatch, gradient]


def _sum_blocks(planes: Tensor) -> Tensor:
    """Sum blocks of two pixels a side."""
    for axis in range(1, len(planes.shape)):
        shape = get_shape(planes)
        shape[axis] //= 2
        pairs = ops.reshape(planes, [-1, 2, math.prod(shape[axis + 1 :])])
        planes = ops.reshape(operator.add(*ops.unstack(pairs, axis=1)), shape)
    return planes


def _upsample_blocks(blocks: Tensor) -> Tensor:
    """Repeat each block's value over its pixels."""
    for axis in reversed(range(1, len(blocks.shape))):
        shape = get_shape(blocks)
        shape[axis] *= 2
        rows = ops.reshape(blocks, [-1, 1, math.prod(shape[axis + 1 :])])
        blocks = ops.reshape(ops.tile(rows, [1, 2, 1]), shape)
    return blocks
