"""Removes a signal's offset and scale, with finite gradients on constant signals."""

import math

from keras_wiener import backend
from keras_wiener.backend import Tensor, ops
from keras_wiener.spectral.layout import get_last_axes


def subtract_mean(planes: Tensor, rank: int, valid: Tensor | None = None) -> Tensor:
    """Subtract each plane's mean, over the `valid` pixels if given; the others become 0.

    One pixel's value is subtracted first. A constant plane then gives exact zeros, where a
    rounded mean would leave a rounding error for `normalize_l2` to amplify.
    """
    axes = get_last_axes(rank)
    if valid is None:
        planes = planes - ops.stop_gradient(planes[(..., *[slice(1)] * rank)])
        return planes - ops.mean(planes, axes, keepdims=True)
    maximum = ops.max(ops.where(valid, planes, -math.inf), axes, keepdims=True)
    planes = ops.where(valid, planes - ops.stop_gradient(maximum), 0.0)
    pixel_count = ops.sum(ops.cast(valid, planes.dtype), axes, keepdims=True)
    mean = ops.sum(planes, axes, keepdims=True) / ops.maximum(pixel_count, 1)
    return ops.where(valid, planes - mean, 0.0)


def subtract_exactly(first: Tensor, second: Tensor) -> Tensor:
    """Return `first - second`, which is exactly 0 where they are equal.

    JAX compiles a difference of two products to a fused multiply-add, which rounds only one.
    """
    difference = first - second
    if backend.NAME != "jax":
        return difference
    return difference - ops.stop_gradient(ops.where(first == second, difference, 0))


def compute_energy(planes: Tensor, rank: int) -> Tensor:
    """Return each plane's sum of squares, keeping its axes."""
    return ops.sum(ops.square(planes), get_last_axes(rank), keepdims=True)


def replace_zeros_with_ones(divisor: Tensor) -> Tensor:
    """Replace zeros by ones, for a division whose numerator is then zero too. NaN stays NaN."""
    return divisor + ops.cast(divisor == 0, divisor.dtype)


def normalize_l2(planes: Tensor, rank: int) -> Tensor:
    """Scale each plane to a sum of squares of 1. An all-zero plane stays zero."""
    return planes * ops.rsqrt(replace_zeros_with_ones(compute_energy(planes, rank)))


def standardize_planes(planes: Tensor, rank: int) -> Tensor:
    """Give each plane a mean of 0 and a sum of squares of 1."""
    return normalize_l2(subtract_mean(planes, rank), rank)
