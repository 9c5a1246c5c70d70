"""One in-graph decoder per image format. Each checks the header's size before it decodes."""

import functools

import tensorflow as tf

from keras_wiener import backend
from keras_wiener.serving import image_metadata
from keras_wiener.serving.image_metadata import find_exif, parse_integer, read_bytes, split_string

MAX_PIXELS = 4096**2
_HEADER_SIZE = 34
_BMP_BITFIELDS = 3

# The pixels as stored (float32 in the file's units, any alpha last), the bit depth, and the EXIF.
type _Decoded = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


@functools.partial(backend.cache_traces, dynamic_axes="none")
def decode_file(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return a file's upright pixels (gray, gray and alpha, RGB or RGBA) and its bit depth."""
    decoders = {
        b"\x89PNG": _decode_png,
        b"\xff\xd8\xff": _decode_jpeg,
        b"RIFF": _decode_webp,
        b"BM": _decode_bmp,
        b"GIF8": _decode_gif,
    }
    prefixes = tf.strings.substr(file, [0] * len(decoders), [len(key) for key in decoders])
    is_match = prefixes == list(decoders)
    message = "Unknown image file format. Expected PNG, JPEG, WebP, BMP or GIF."
    file = backend.assert_all(tf.reduce_any(is_match), message, file)
    header = read_bytes(file, 0, _HEADER_SIZE)
    index = tf.argmax(tf.cast(is_match, tf.int32), output_type=tf.int32)
    branches = [functools.partial(decode, file, header) for decode in decoders.values()]
    pixels, bit_depth, exif = tf.switch_case(index, branches)
    pixels = tf.ensure_shape(pixels, [None, None, None])
    # A GIF's frame may be larger than its header states.
    pixels = _assert_size(pixels, tf.shape(pixels)[0], tf.shape(pixels)[1])
    has_metadata = tf.reduce_any(is_match[:3])
    orientation = image_metadata.read_orientation(tf.where(has_metadata, file, b""), exif)
    return image_metadata.apply_orientation(pixels, orientation), bit_depth


def _assert_size(value: tf.Tensor, height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    pixel_count = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)
    message = f"An image may have at most {MAX_PIXELS} pixels."
    return backend.assert_all(pixel_count <= MAX_PIXELS, message, value)


def _make_8bit_result(pixels: tf.Tensor, exif: tf.Tensor | bytes = b"") -> _Decoded:
    return tf.cast(pixels, tf.float32), tf.constant(8), tf.convert_to_tensor(exif)


def _decode_png(file: tf.Tensor, header: tf.Tensor) -> _Decoded:
    file = _assert_size(file, *(parse_integer(header, offset, 4, True) for offset in (20, 16)))
    is_16bit, color_type = header[24] == 16, header[25]

    def decode_with_color_key() -> tf.Tensor:
        return tf.cond(
            color_type == 0,
            lambda: tf.io.decode_png(file, 4, tf.uint16)[..., 2:],
            lambda: tf.io.decode_png(file, 4, tf.uint16),
        )

    # TensorFlow applies a gray or RGB file's transparent color only if asked for 4 channels.
    has_color_key = tf.size(split_string(split_string(file, b"IDAT", 1)[0], b"tRNS", 1)) > 1
    pixels = tf.cond(
        has_color_key & (color_type <= 2),
        decode_with_color_key,
        lambda: tf.io.decode_png(file, dtype=tf.uint16),
    )
    # The decoder widens 8 bits to 16 by repeating the byte.
    pixels = tf.round(tf.cast(pixels, tf.float32) / tf.where(is_16bit, 1.0, 257.0))
    return pixels, tf.where(is_16bit, 16, 8), find_exif(file, b"eXIf")


def _decode_jpeg(file: tf.Tensor, header: tf.Tensor) -> _Decoded:
    file = _assert_size(file, *tf.unstack(tf.io.extract_jpeg_shape(file)[:2]))
    # The default, fast DCT differs from Pillow's by several gray levels.
    pixels = tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE")
    return _make_8bit_result(pixels, find_exif(file, b"Exif\0\0"))


def _decode_webp(file: tf.Tensor, header: tf.Tensor) -> _Decoded:
    extended = [parse_integer(header, offset, 3) + 1 for offset in (27, 24)]
    lossless = [parse_integer(header, 21, 4) // 2**shift % 2**14 + 1 for shift in (14, 0)]
    lossy = [parse_integer(header, offset, 2) % 2**14 for offset in (28, 26)]
    variant = header[15]  # The last character of "VP8X", "VP8L" or "VP8 ".
    size = tf.where(variant == ord("X"), extended, tf.where(variant == ord("L"), lossless, lossy))
    file = _assert_size(file, *tf.unstack(size))
    pixels = tf.io.decode_image(file, expand_animations=False)
    return _make_8bit_result(pixels, find_exif(file, b"EXIF", gap=4))


def _decode_bmp(file: tf.Tensor, header: tf.Tensor) -> _Decoded:
    height = parse_integer(header, 22, 4)  # Negative, in two's complement, if stored top-down.
    file = _assert_size(file, tf.minimum(height, 2**32 - height), parse_integer(header, 18, 4))
    pixels = tf.io.decode_image(file, expand_animations=False)

    def apply_palette() -> tf.Tensor:
        offset = 14 + parse_integer(header, 14, 4)
        palette = tf.reshape(read_bytes(file, offset, 1024), [256, 4])[:, 2::-1]
        colors = tf.gather(tf.cast(palette, tf.uint8), tf.cast(pixels[..., 0], tf.int32))
        return colors[..., : tf.where(tf.reduce_all(colors == colors[..., :1]), 1, 3)]

    # TensorFlow returns a palette's indices, and takes a fourth byte of padding for alpha.
    channels = tf.where(header[30] == _BMP_BITFIELDS, 4, 3)
    return _make_8bit_result(
        tf.cond(header[28] == 8, apply_palette, lambda: pixels[..., :channels])
    )


def _decode_gif(file: tf.Tensor, header: tf.Tensor) -> _Decoded:
    file = _assert_size(file, parse_integer(header, 8, 2), parse_integer(header, 6, 2))
    # TensorFlow decodes transparent pixels as 0. With a global palette of ones, that is the alpha.
    palette_size = (
        header[10] // 128 * 3 * tf.bitwise.left_shift(tf.cast(2, tf.int64), header[10] % 8)
    )
    parts = (
        image_metadata.slice_string(file, 0, 13),
        image_metadata.slice_string(tf.constant(b"\x01" * 768), 0, palette_size),
        image_metadata.slice_string(file, 13 + palette_size),
    )
    colors, probe = (
        tf.cast(tf.io.decode_image(data, 3, expand_animations=False), tf.float32)
        for data in (file, tf.strings.join(parts))
    )
    uses_global_palette = tf.reduce_max(probe) == 1
    alpha = 255 * tf.where(uses_global_palette, probe[..., :1], 1.0)
    return _make_8bit_result(tf.concat([colors, alpha], -1))
