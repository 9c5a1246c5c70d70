"""Decodes and encodes image files inside a graph, with the commands' intensity rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_wiener.backend import TensorLike
from keras_wiener.serving import image_formats
from keras_wiener.serving.signatures import Input

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class ScaledImage(NamedTuple):
    """An image divided by its white level, with what `encode_png` needs to restore its units."""

    image: tf.Tensor
    bit_depth: tf.Tensor
    white_level: tf.Tensor


def make_file_input(height: int = 32, width: int | None = None) -> Input:
    """Return an input with one image file per row. Its example is a PNG, by default square."""
    ramp = np.add.outer(np.arange(height), 2 * np.arange(width or height)).astype(np.uint8)
    return Input((), "string", np.array(tf.io.encode_png(ramp[..., None]).numpy(), object))


def decode_raw(
    file: TensorLike, channels: int | None = None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Decode a PNG, JPEG, WebP, BMP or GIF file upright, in its own units.

    Args:
        file: A scalar string.
        channels: 1 for gray (the luma of a color file), 3 for RGB, or None for the file's own.

    Returns:
        Float32 pixels of shape `(height, width, channels)`, from 0 to 255 or 65535; the opacity,
        of shape `(height, width, 1)` and in [0, 1]; and the bit depth, an int32 of 8 or 16.
    """
    pixels, bit_depth = image_formats.decode_file(tf.convert_to_tensor(file, tf.string))
    stored_channels = tf.shape(pixels)[-1]
    pixels, alpha = tf.cond(
        stored_channels % 2 == 0,
        lambda: (pixels[..., :-1], pixels[..., -1:] / _get_max_value(bit_depth)),
        lambda: (pixels, tf.ones_like(pixels[..., :1])),
    )
    return convert_channels(pixels, channels), tf.ensure_shape(alpha, [None, None, 1]), bit_depth


def convert_channels(pixels: tf.Tensor, channels: int | None) -> tf.Tensor:
    """Repeat gray as RGB, or reduce RGB to its luma. None leaves the channels unchanged."""
    if channels is None:
        return tf.ensure_shape(pixels, [None, None, None])

    def convert_pixels() -> tf.Tensor:
        if channels == 3:
            return tf.concat([pixels] * 3, -1)
        return tf.add_n([w * pixels[..., i : i + 1] for i, w in enumerate(_LUMA_WEIGHTS)])

    converted = tf.cond(tf.shape(pixels)[-1] == channels, lambda: pixels, convert_pixels)
    return tf.ensure_shape(converted, [None, None, channels])


def compute_white_level(max_value: TensorLike) -> tf.Tensor:
    """Return 2^k - 1 for the least k from 8 to 16 that holds `max_value`, elementwise."""
    levels = 2 ** np.arange(8, 17, dtype=np.float32) - 1
    is_too_low = tf.expand_dims(tf.cast(max_value, tf.float32), -1) > levels[:-1]
    return tf.gather(levels, tf.reduce_sum(tf.cast(is_too_low, tf.int32), -1))


def decode_scaled(
    file: TensorLike, channels: int | None, white_level_16bit: TensorLike | None = None
) -> ScaledImage:
    """Decode a file upright, divide it by its white level, and composite it over white.

    Args:
        file: A scalar string.
        channels: As in `decode_raw`.
        white_level_16bit: The white level if the file has 16 bits. None, or a value of 0, selects
            `compute_white_level` of the file's largest value. An 8-bit file's is always 255.
    """
    pixels, alpha, bit_depth = decode_raw(file)
    white_level = compute_white_level(tf.reduce_max(pixels))
    if white_level_16bit is not None:
        fixed_level = tf.cast(white_level_16bit, tf.float32)
        white_level = tf.where((bit_depth == 16) & (fixed_level > 0), fixed_level, white_level)
    image = convert_channels(pixels, channels) / white_level * alpha + (1 - alpha)
    return ScaledImage(image, bit_depth, white_level)


def decode_image(
    file: TensorLike, channels: int, white_level_16bit: TensorLike | None = None
) -> tf.Tensor:
    """Return the image of `decode_scaled`."""
    return decode_scaled(file, channels, white_level_16bit).image


def encode_png(
    image: tf.Tensor, bit_depth: TensorLike = 8, white_level: TensorLike | None = None
) -> tf.Tensor:
    """Encode a `(height, width, channels)` image as a PNG, clipped to what the file can hold.

    Args:
        image: Values from 0 for black to 1 for white.
        bit_depth: 8 or 16, as an int or a tensor.
        white_level: The stored value of white. The default is 255 or 65535, by `bit_depth`.
    """
    max_value = _get_max_value(bit_depth)
    scale = max_value if white_level is None else tf.cast(white_level, tf.float32)
    values = tf.clip_by_value(tf.round(scale * tf.cast(image, tf.float32)), 0, max_value)
    return tf.cond(
        tf.equal(bit_depth, 16),
        lambda: tf.io.encode_png(tf.cast(values, tf.uint16)),
        lambda: tf.io.encode_png(tf.cast(values, tf.uint8)),
    )


def _get_max_value(bit_depth: TensorLike) -> tf.Tensor:
    return tf.where(tf.equal(bit_depth, 16), 65535.0, 255.0)


def crop_and_resize(image: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Crop the largest central region with the target's aspect ratio, and resize it."""
    source_height, source_width, _ = tf.unstack(tf.shape(image, tf.int64), 3)
    crop_height = tf.clip_by_value(source_width * height // width, 1, source_height)
    crop_width = tf.clip_by_value(source_height * width // height, 1, source_width)
    top, left = (source_height - crop_height) // 2, (source_width - crop_width) // 2
    crop = image[top : top + crop_height, left : left + crop_width]
    return tf.image.resize(crop, (height, width), antialias=True)


def map_files(function: Callable[[Any], Any], rows: Any, outputs: Any = None) -> Any:
    """Map `function` over rows whose images may differ in size, and stack the results.

    Args:
        function: Takes one row of each tensor in `rows`.
        rows: A tensor, or a nest of tensors with equal row counts.
        outputs: The `TensorSpec`s of one row's results. By default they are found by tracing.
    """
    if outputs is None:
        row_specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), rows)
        graph = tf.function(function, autograph=False)
        traced_outputs = graph.get_concrete_function(row_specs).structured_outputs
        outputs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), traced_outputs)
        function = graph
    return tf.map_fn(function, rows, fn_output_signature=outputs)
