"""A counter-based random number generator, in which each row depends only on its own key.

TensorFlow's stateless generators take one seed per batch, and their output changes with the batch
size and under XLA. Hashing a counter with SplitMix64's mixing function has neither dependence.
"""

import functools
import math

import tensorflow as tf
from tensorflow import bitwise

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_FLOAT32_PRECISION_BITS = 24


def derive_keys(keys: tf.Tensor, counters: tf.Tensor | int) -> tf.Tensor:
    """Return a statistically independent uint64 key for each pair of a key and a counter."""
    counters = tf.bitcast(tf.cast(counters, tf.int64) + 1, tf.uint64)
    mixed = keys + counters * tf.constant(_GOLDEN_RATIO, tf.uint64)
    for shift, factor in _MIXING_ROUNDS:
        mixed = bitwise.bitwise_xor(mixed, bitwise.right_shift(mixed, shift))
        mixed *= tf.constant(factor, tf.uint64)
    return mixed


def derive_root_keys(*counters: tf.Tensor | int) -> tf.Tensor:
    """Return the keys that result from applying each of `counters` in turn to the key 0."""
    return functools.reduce(derive_keys, counters, tf.zeros((), tf.uint64))


def sample_normal(keys: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Return standard normal noise with the shape and dtype of `like`, from one key per row."""
    bits = derive_keys(keys[:, None], tf.range(tf.reduce_prod(tf.shape(like)[1:])))
    level_count = 2**_FLOAT32_PRECISION_BITS

    def extract_uniform(shift: int) -> tf.Tensor:
        integers = bitwise.bitwise_and(bitwise.right_shift(bits, shift), level_count - 1)
        return (tf.cast(tf.cast(integers, tf.int32), like.dtype) + 1) / level_count

    # The Box-Muller transform.
    radius = tf.sqrt(-2 * tf.math.log(extract_uniform(0)))
    values = radius * tf.cos(2 * math.pi * extract_uniform(32))
    return tf.ensure_shape(tf.reshape(values, tf.shape(like)), like.shape)
