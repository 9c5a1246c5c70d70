"""Limits on input size. Readers check them against headers, before any pixel is decoded."""

import numpy as np

from keras_wiener_applications.errors import UserError

MAX_PIXELS = 64_000_000
MAX_CHANNELS = 4096
MAX_FRAMES = 10_000_000
# The decoded size of one file, which is streamed.
MAX_FILE_BYTES = 64 * 2**30
# The size of anything that must be in memory at once, such as one NIfTI volume.
MAX_BUFFER_BYTES = 4 * 2**30
# The allowance for headers and metadata, beyond the pixel data.
MAX_METADATA_BYTES = 64 * 2**20
# An image may hold as many values as an RGBA image of `max_pixels` pixels.
MAX_VALUES_PER_PIXEL = 4


def validate_image_size(
    name: str, height: int, width: int, channel_count: int, max_pixels: int
) -> None:
    """Raise `UserError` if one 2-D image is empty or exceeds a limit."""
    if min(height, width) < 1 or height * width > max_pixels:
        raise UserError(f"{name} is {height} x {width} pixels; the limit is 1 to {max_pixels:,}")
    if not 0 < channel_count <= MAX_CHANNELS:
        raise UserError(f"{name} has {channel_count} channels; the limit is 1 to {MAX_CHANNELS:,}")
    max_values = MAX_VALUES_PER_PIXEL * max_pixels
    if height * width * channel_count > max_values:
        raise UserError(
            f"{name} has {height} x {width} x {channel_count} values per image; "
            f"the limit is {max_values:,}"
        )


def validate_stack_size(name: str, frame_count: int, byte_count: int) -> None:
    """Raise `UserError` if a file holds no images, too many, or too many decoded bytes."""
    if not 0 < frame_count <= MAX_FRAMES:
        raise UserError(f"{name} has {frame_count:,} images; the limit is 1 to {MAX_FRAMES:,}")
    validate_byte_count(name, byte_count, MAX_FILE_BYTES)


def validate_byte_count(name: str, byte_count: int, max_bytes: int) -> None:
    """Raise `UserError` if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise UserError(f"{name} holds {byte_count:,} bytes; the limit is {max_bytes:,}")


def validate_finite(name: str, values: np.ndarray) -> None:
    """Raise `UserError` if `values` holds NaN or infinity."""
    if not np.isfinite(values).all():
        raise UserError(f"{name} holds NaN or infinite values")
