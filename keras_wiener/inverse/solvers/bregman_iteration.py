"""Bregman iteration around `reconstruct`."""

import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import TensorLike
from keras_wiener.inverse import linear
from keras_wiener.inverse.operators.base import Operator
from keras_wiener.inverse.operators.real_view import to_channels
from keras_wiener.inverse.solvers import guards
from keras_wiener.inverse.solvers.loop import Regularizer
from keras_wiener.inverse.solvers.reconstruction import reconstruct

_WEIGHT_FACTOR = 8.0


@tf.autograph.experimental.do_not_convert
def bregman(
    operator: Operator,
    measurements: TensorLike,
    regularizer: Regularizer,
    *,
    noise_level: TensorLike | None = None,
    rounds: int = 20,
    nonnegative: bool = False,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    progress: bool = False,
) -> tf.Tensor:
    """Reconstruct repeatedly, each time adding the residual y - Ax back to the measurements.

    This is the iteration of Osher et al. (2005). It starts from an over-smoothed image, and
    restores the contrast that the regularizer removes.

    Args:
        operator: A.
        measurements: y, a batch.
        regularizer: R, with a weight several times larger than for `reconstruct`. Without one, the
            weight is 8 times that which `reconstruct` derives from `noise_level`.
        noise_level: The standard deviation of the noise. An image stops once Aᵀ(Ax - y) is no
            larger than such noise would make it. Defaults to None, which runs all rounds.
        rounds: The maximum number of reconstructions. Defaults to 20.
        nonnegative: Constrain x to be real and >= 0. Defaults to False.
        tolerance: That of `reconstruct`, for each round. Defaults to None.
        max_iterations: That of `reconstruct`, for each round. Defaults to None.
        progress: Show a progress bar for each round. Defaults to False.

    Returns:
        The images. As for `reconstruct`, they have no gradient.

    Raises:
        ValueError: An argument has the wrong shape, is out of range or is not finite.
        DivergenceError: A reconstruction overflowed.
    """
    measured = target = operator.read_measurements(measurements)
    noise_std = None
    if noise_level is not None:
        noise_std = guards.read_per_image("noise_level", noise_level, measured)
    images = result = None
    is_finished = tf.zeros(tf.shape(measured)[:1], tf.bool)
    for _ in range(validation.validate_int("rounds", rounds)):
        images = reconstruct(
            operator,
            target,
            regularizer,
            noise_level=None if noise_std is None else _WEIGHT_FACTOR * noise_std,
            nonnegative=nonnegative,
            initial=images,
            tolerance=tolerance,
            max_iterations=max_iterations,
            progress=progress,
        )
        mask = linear.expand_per_sample(is_finished, images)
        result = images if result is None else tf.where(mask, result, images)
        residual = measured - operator.forward(images)
        target += residual
        if noise_std is None:
            continue
        gradient = operator.backward(residual)
        if gradient.dtype.is_complex:
            gradient = tf.math.real(gradient) if nonnegative else to_channels(gradient)
        rms = tf.sqrt(tf.reshape(linear.average_per_sample(tf.square(gradient)), [-1]))
        is_finished |= rms <= operator.noise_gain() * noise_std
        if regularizer.weight is None:  # A weight of 0 fits the data in the first round.
            is_finished |= noise_std == 0
        if tf.executing_eagerly() and tf.reduce_all(is_finished):
            break
    return result
