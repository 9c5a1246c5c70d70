"""Checks on tensor values that work eagerly, in a graph and under XLA."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_wiener import backend, validation
from keras_wiener.backend import TensorLike


def require_values(
    predicate: Callable[[Any, Any], Any], error: Exception, values: tf.Tensor
) -> tf.Tensor:
    """Return `values` if `predicate(numpy_module, values)` holds everywhere.

    Values that are known while tracing raise `error`. Otherwise the graph fails with its message,
    or under XLA returns NaN.
    """
    constant = tf.get_static_value(values)
    if constant is None:
        return backend.assert_all(predicate(tf.experimental.numpy, values), str(error), values)
    if not predicate(np, constant).all():
        raise error
    return values


def require_finite(name: str, values: tf.Tensor) -> tf.Tensor:
    """Return the real tensor `values`, which must contain no NaN or infinity."""
    error = validation.make_argument_error(name, "finite values", "NaN or infinity")
    return require_values(lambda xp, x: xp.isfinite(x), error, values)


def read_per_image(name: str, value: TensorLike, measurements: tf.Tensor) -> tf.Tensor:
    """Return one number >= 0, or one per image, as a tensor of shape `(batch,)`."""
    dtype = measurements.dtype.real_dtype
    values = tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)
    if values.shape.rank and not values.shape.is_compatible_with(measurements.shape[:1]):
        raise validation.make_argument_error(
            name, "one value, or one per image", f"shape {values.shape}"
        )
    received = "a negative or non-finite value" if tf.is_tensor(value) else f"{name}={value}"
    error = validation.make_argument_error(name, "a finite number >= 0", received)
    values = require_values(lambda xp, x: xp.isfinite(x) & (x >= 0), error, values)
    return tf.broadcast_to(values, backend.get_shape(measurements)[:1])
