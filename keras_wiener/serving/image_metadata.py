"""Reads integers and the orientation from an encoded image, inside a graph."""

import numpy as np
import tensorflow as tf

from keras_wiener.backend import TensorLike

_EXIF_PREFIX = b"Exif\0\0"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_IFD_ENTRY_SIZE = 12
_ORIENTATION_TAG = 0x0112
_TIFF_LONG_TYPE = 4


def slice_string(data: tf.Tensor, offset: TensorLike, length: TensorLike = -1) -> tf.Tensor:
    """Return a substring, by default up to the end. An `offset` past the end gives b""."""
    start = tf.minimum(tf.cast(offset, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.cast(length, tf.int64) + tf.zeros_like(start))


def read_bytes(data: tf.Tensor, offset: TensorLike, count: TensorLike) -> tf.Tensor:
    """Return `count` (at least 1) bytes of a scalar string as int64, with zeros past its end."""
    values = tf.io.decode_raw(slice_string(data, offset, count), tf.uint8, fixed_length=count)
    return tf.cast(tf.reshape(values, [count]), tf.int64)


def parse_integer(
    values: tf.Tensor, offset: int, size: int, is_big_endian: TensorLike = False
) -> tf.Tensor:
    """Return the unsigned integer of `size` bytes at `offset` along the last axis of `values`."""
    weights = 256 ** np.arange(size, dtype=np.int64)
    field = values[..., offset : offset + size]
    return tf.reduce_sum(field * tf.where(is_big_endian, weights[::-1], weights), -1)


def split_string(data: tf.Tensor, separator: bytes, max_splits: int = -1) -> tf.Tensor:
    """Split a scalar string. `tf.strings.split` would add the operations of a ragged tensor."""
    return tf.raw_ops.StringSplitV2(input=[data], sep=separator, maxsplit=max_splits).values


def find_exif(file: tf.Tensor, marker: bytes, gap: int = 0) -> tf.Tensor:
    """Return the rest of `file` from its first EXIF block, or b"" if it has none.

    A block starts with a TIFF signature, `gap` bytes after `marker`. Searching for those 8 bytes
    is much faster in a graph than a loop over a PNG's thousands of chunks.
    """
    blocks = slice_string(split_string(file, marker)[1:], gap)
    has_prefix = tf.strings.substr(blocks, 0, len(_EXIF_PREFIX)) == _EXIF_PREFIX
    blocks = tf.where(has_prefix, slice_string(blocks, len(_EXIF_PREFIX)), blocks)
    is_tiff = tf.reduce_any(tf.strings.substr(blocks, 0, 4)[:, None] == _TIFF_SIGNATURES, 1)
    return tf.strings.reduce_join(tf.gather(blocks, tf.where(is_tiff)[:1, 0]))


def read_orientation(file: tf.Tensor, exif: tf.Tensor) -> tf.Tensor:
    """Return the orientation code from `exif`, else from the XMP in `file`, else 1."""
    header = read_bytes(exif, 0, 8)
    is_big_endian = header[0] == ord("M")
    directory_offset = parse_integer(header, 4, 4, is_big_endian)
    entry_count = parse_integer(read_bytes(exif, directory_offset, 2), 0, 2, is_big_endian)
    byte_count = tf.cast(tf.maximum(entry_count, 1) * _IFD_ENTRY_SIZE, tf.int32)
    entries = tf.reshape(read_bytes(exif, directory_offset + 2, byte_count), [-1, _IFD_ENTRY_SIZE])
    tags, types, shorts, longs = (
        parse_integer(entries, offset, size, is_big_endian)
        for offset, size in ((0, 2), (2, 2), (8, 2), (8, 4))
    )
    values = tf.where(types == _TIFF_LONG_TYPE, longs, shorts)
    exif_codes = tf.gather(values, tf.where(tags == _ORIENTATION_TAG)[:, 0])
    suffixes = tf.strings.substr(split_string(file, b"tiff:Orientation")[1:], 0, 3)
    suffixes = tf.gather(
        suffixes, tf.where(tf.strings.regex_full_match(suffixes, r'="\d|>\d<'))[:, 0]
    )
    xmp_codes = tf.strings.to_number(tf.strings.regex_replace(suffixes, r"\D", ""), tf.int64)
    return tf.concat([exif_codes, xmp_codes, [1]], 0)[0]


def apply_orientation(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Rotate and flip `(height, width, channels)` pixels upright, by an EXIF orientation code."""
    is_transposed = (orientation >= 5) & (orientation <= 8)
    pixels = tf.cond(is_transposed, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    is_flipped = tf.reduce_any(orientation == np.array([[3, 4, 7, 8], [2, 3, 6, 7]]), 1)
    return tf.reverse(pixels, tf.where(is_flipped)[:, 0])
